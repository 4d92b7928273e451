# GIN on the molecules of NCI1.
data: {nodes: data/nci1/nodes.parquet, edges: data/nci1/edges.parquet, graphs: data/nci1/graphs.parquet}
task: {type: graph_classification}
model: {type: gin, layers: 4, jumping_knowledge: true}
