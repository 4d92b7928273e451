# Link prediction on Cora, with the default 85/5/10 split of the edges.
data:
  nodes: {path: data/cora/nodes.parquet, features: [features]}
  edges: data/cora/edges.parquet
task: {type: link_prediction}
model: {type: gcn, dropout: 0.5, input_dropout: 0.5}
