# Bloggers' groups: several labels each, and no features. Dropout stops a node's own row from memorising them.
data:
  nodes: {path: data/blogcatalog/nodes.parquet, features: []}
  edges: data/blogcatalog/edges.parquet
task: {type: node_classification, metric: average_precision}
model: {type: gcn, hidden: 64, input_dropout: 0.5}
train: {epochs: 60, lr: 0.03, weight_decay: 0}
