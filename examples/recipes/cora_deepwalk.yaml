# Embeddings of Cora from its edges alone.
data: {nodes: data/cora/nodes.parquet, edges: data/cora/edges.parquet}
task: {type: embedding}
model: {type: deepwalk}
