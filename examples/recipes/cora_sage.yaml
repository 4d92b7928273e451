# GraphSAGE on Cora. With 140 labels, regularisation matters most.
data: {nodes: data/cora/nodes.parquet, edges: data/cora/edges.parquet}
task: {type: node_classification}
model: {type: sage, layers: 3, input_dropout: 0.6}
train: {weight_decay: 0.005}
