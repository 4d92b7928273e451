# GAT on Cora, with dropout on the features, the layers and the attention.
data:
  nodes: {path: data/cora/nodes.parquet, features: [features]}
  edges: data/cora/edges.parquet
task: {type: node_classification}
model: {type: gat, heads: 8, hidden: 64, dropout: 0.6, input_dropout: 0.6, attention_dropout: 0.6}
train: {weight_decay: 0.005}
