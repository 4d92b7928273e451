# GraphSAGE on Cora. With 140 labels, regularisation matters most.
data: {nodes: data/cora/nodes.parquet, edges: data/cora/edges.parquet}
task: {type: node_classification}
sampler: {type: full}
model: {type: sage, layers: 3, dropout: 0.7, input_dropout: 0.8}
train: {lr: 0.01, weight_decay: 0.005, patience: 100}
