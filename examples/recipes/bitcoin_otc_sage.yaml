# The sign of a trader's rating of another. The nodes have no features.
data: {nodes: data/bitcoin_otc/nodes.parquet, edges: data/bitcoin_otc/edges.parquet}
task: {type: edge_classification}
model: {type: sage}
