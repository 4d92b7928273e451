# GCN on Cora.
data:
  nodes: {path: data/cora/nodes.parquet, features: [features]}
  edges: data/cora/edges.parquet
task: {type: node_classification}
model: {type: gcn, hidden: 64, input_dropout: 0.6}
train: {weight_decay: 0.005}
