# GraphSAGE on CiteSeer. With 120 labels, regularisation matters most.
data:
  nodes: {path: data/citeseer/nodes.parquet, features: [features]}
  edges: data/citeseer/edges.parquet
task: {type: node_classification}
model: {type: sage}
train: {weight_decay: 0.02}
