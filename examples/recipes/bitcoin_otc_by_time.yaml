# The sign of a trader's rating of another, from who had rated whom before it.
data:
  nodes: data/bitcoin_otc/nodes.parquet
  edges: {path: data/bitcoin_otc/edges.parquet, time: time}
  directed: true
task: {type: edge_classification, split: split_by_time}
model: {type: sage, ignore: [rating]}
