# GCN on the molecules of BACE, split by scaffold.
data:
  nodes:
    path: data/ogbg_molbace/nodes.parquet
    features: [atom_type, chirality, degree, formal_charge_code, num_h, num_radical_e, hybridization, is_aromatic, is_in_ring]
  edges: data/ogbg_molbace/edges.parquet
  graphs: data/ogbg_molbace/graphs.parquet
task: {type: graph_classification}
model: {type: gcn, layer_norm: true}
