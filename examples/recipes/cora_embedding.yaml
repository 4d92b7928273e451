# Embeddings of Cora by GraphSAGE's objective, with no labels.
data: {nodes: data/cora/nodes.parquet, edges: data/cora/edges.parquet}
task: {type: embedding}
model: {type: sage}
