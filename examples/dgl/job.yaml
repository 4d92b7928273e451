# The model in sage_model.py, with graphmill's loop, checkpoints and workers. From the repository's root:
#   graphmill demo demo && graphmill train examples/dgl/job.yaml
name: own_sage
data:
  nodes: {path: ../../demo/accounts.parquet, features: [age_days, mean_amount, night_share, devices, verified]}
  edges: {path: ../../demo/transfers.parquet, src: payer, dst: payee}
task: {type: node_classification, label: status, split: [0.6, 0.2, 0.2]}
model: {type: "sage_model:Sage", engine: dgl, layers: 2, hidden: 64}
