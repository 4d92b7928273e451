# Embeddings of Cora by GraphSAGE's objective, with no labels.
data:
  nodes: {path: data/cora/nodes.parquet, features: [features]}
  edges: data/cora/edges.parquet
task: {type: embedding}
model: {type: sage}
