# GIN on the molecules of NCI1.
data:
  nodes: {path: data/nci1/nodes.parquet, features: [features]}
  edges: data/nci1/edges.parquet
  graphs: {path: data/nci1/graphs.parquet, features: []}
task: {type: graph_classification}
model: {type: gin, layers: 4, jumping_knowledge: true}
