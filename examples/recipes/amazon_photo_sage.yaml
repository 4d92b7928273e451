# GraphSAGE on Amazon Photo.
data:
  nodes: {path: data/amazon_photo/nodes.parquet, features: [features]}
  edges: data/amazon_photo/edges.parquet
task: {type: node_classification}
model: {type: sage, hidden: 64, residual: true, layer_norm: true}
