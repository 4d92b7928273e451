# Link prediction on CiteSeer, with the default 85/5/10 split of the edges.
data:
  nodes: {path: data/citeseer/nodes.parquet, features: [features]}
  edges: data/citeseer/edges.parquet
task: {type: link_prediction}
model: {type: gcn, dropout: 0.5, input_dropout: 0.5}
