# GraphSAGE on Amazon Photo.
data: {nodes: data/amazon_photo/nodes.parquet, edges: data/amazon_photo/edges.parquet}
task: {type: node_classification}
model: {type: sage, hidden: 64, residual: true, layer_norm: true}
