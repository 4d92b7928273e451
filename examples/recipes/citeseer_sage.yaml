# GraphSAGE on CiteSeer. With 120 labels, regularisation matters most.
data: {nodes: data/citeseer/nodes.parquet, edges: data/citeseer/edges.parquet}
task: {type: node_classification}
model: {type: sage}
train: {weight_decay: 0.02}
