# The traffic of Wikipedia pages, which has a heavy tail.
data:
  nodes: {path: data/wiki_chameleon/nodes.parquet, features: [features]}
  edges: data/wiki_chameleon/edges.parquet
task: {type: node_regression, log: true}
model: {type: gin, jumping_knowledge: true}
