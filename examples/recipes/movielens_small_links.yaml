# The films that a user will rate next. The oldest ratings train.
data:
  nodes:
    - {type: user, path: data/movielens_small/nodes_user.parquet}
    - {type: movie, path: data/movielens_small/nodes_movie.parquet}
  edges:
    - {relation: rates, src_type: user, dst_type: movie, time: time, path: data/movielens_small/edges_user_rates_movie.parquet}
task: {type: link_prediction, split: split_by_time}
model: {type: sage, ignore: [features]}
