# GCN on CiteSeer.
data:
  nodes: {path: data/citeseer/nodes.parquet, features: [features]}
  edges: data/citeseer/edges.parquet
task: {type: node_classification}
model: {type: gcn, hidden: 64, input_dropout: 0.5}
train: {weight_decay: 0.05}
