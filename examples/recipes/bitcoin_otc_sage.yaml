# The sign of a trader's rating of another. The nodes have no features.
data:
  nodes: {path: data/bitcoin_otc/nodes.parquet, features: []}
  edges: {path: data/bitcoin_otc/edges.parquet, features: []} # `rating` would give the label away
task: {type: edge_classification}
model: {type: sage, input_dropout: 0.5}
