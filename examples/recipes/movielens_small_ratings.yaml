# The rating that a user gives a film. Users have only an id.
data:
  nodes:
    - {type: user, path: data/movielens_small/nodes_user.parquet}
    - {type: movie, path: data/movielens_small/nodes_movie.parquet}
  edges:
    - {relation: rates, src_type: user, dst_type: movie, path: data/movielens_small/edges_user_rates_movie.parquet}
task: {type: edge_regression, label: rating}
model: {type: sage, ignore: [features]}
