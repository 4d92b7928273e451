# Bloggers' groups: several labels each, and no features.
data: {nodes: data/blogcatalog/nodes.parquet, edges: data/blogcatalog/edges.parquet}
task: {type: node_classification}
model: {type: sage}
