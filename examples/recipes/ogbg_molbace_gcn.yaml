# GCN on the molecules of BACE, split by scaffold.
data:
  nodes:
    path: data/ogbg_molbace/nodes.parquet
    features: [atom_type, chirality, degree, formal_charge_code, num_h, num_radical_e, hybridization, is_aromatic, is_in_ring]
  edges: {path: data/ogbg_molbace/edges.parquet, features: []}
  graphs: {path: data/ogbg_molbace/graphs.parquet, features: []}
task: {type: graph_classification, readout: max}
model:
  type: gcn
  layers: 5
  dropout: 0.2
  residual: true
  layer_norm: true
  categories: [atom_type, chirality, degree, formal_charge_code, num_h, num_radical_e, hybridization, is_aromatic, is_in_ring]
train: {patience: 40}
