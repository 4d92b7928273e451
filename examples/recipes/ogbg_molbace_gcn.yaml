# GCN on the molecules of BACE, split by scaffold. The depth, dropout and schedule are those of OGB's example.
data:
  nodes:
    path: data/ogbg_molbace/nodes.parquet
    features: [atom_type, chirality, degree, formal_charge_code, num_h, num_radical_e, hybridization, is_aromatic, is_in_ring]
  edges: {path: data/ogbg_molbace/edges.parquet, features: []}
  graphs: {path: data/ogbg_molbace/graphs.parquet, features: []}
task: {type: graph_classification}
model:
  type: gcn
  layers: 5
  hidden: 128
  dropout: 0.5
  layer_norm: true
  categories: [atom_type, chirality, degree, formal_charge_code, num_h, num_radical_e, hybridization, is_aromatic, is_in_ring]
sampler: {batch_size: 32}
train: {lr: 0.001, patience: 100}
