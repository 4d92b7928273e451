# GraphSAGE on Cora, with the GCN-style aggregator that its published score used.
data:
  nodes: {path: data/cora/nodes.parquet, features: [features]}
  edges: data/cora/edges.parquet
task: {type: node_classification}
model: {type: sage, aggregator: gcn, hidden: 64, dropout: 0.8, input_dropout: 0.8}
train: {lr: 0.01, weight_decay: 0.005, patience: 100}
