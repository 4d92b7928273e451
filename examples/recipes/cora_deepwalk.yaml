# Embeddings of Cora from its edges alone.
data:
  nodes: {path: data/cora/nodes.parquet, features: [features]}
  edges: data/cora/edges.parquet
task: {type: embedding}
model: {type: deepwalk}
train: {epochs: 10}
