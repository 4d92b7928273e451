# GAT on Tolokers. Neighbours often differ in label, so residual connections help.
data:
  nodes: {path: data/tolokers/nodes.parquet, features: [features]}
  edges: data/tolokers/edges.parquet
task: {type: node_classification}
sampler: {fanout: [25, 10, 10]}
model: {type: gat, hidden: 64, dropout: 0.2, residual: true, layer_norm: true}
train: {weight_decay: 0}
