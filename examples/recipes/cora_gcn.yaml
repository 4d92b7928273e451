# GCN on Cora.
data: {nodes: data/cora/nodes.parquet, edges: data/cora/edges.parquet}
task: {type: node_classification}
model: {type: gcn, hidden: 64, input_dropout: 0.6}
train: {weight_decay: 0.005}
