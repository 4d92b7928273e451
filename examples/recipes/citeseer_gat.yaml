# GAT on CiteSeer.
data:
  nodes: {path: data/citeseer/nodes.parquet, features: [features]}
  edges: data/citeseer/edges.parquet
task: {type: node_classification}
model: {type: gat, input_dropout: 0.5}
train: {weight_decay: 0.005}
