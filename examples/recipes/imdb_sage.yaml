# A film's genre, from its ordinary columns, its director and its actors. People have only a name.
data:
  nodes:
    - {type: movie, path: data/imdb/nodes_movie.parquet}
    - {type: actor, path: data/imdb/nodes_actor.parquet}
    - {type: director, path: data/imdb/nodes_director.parquet}
  edges:
    - {relation: acts_in, src_type: actor, dst_type: movie, path: data/imdb/edges_actor_acts_in_movie.parquet}
    - {relation: directs, src_type: director, dst_type: movie, path: data/imdb/edges_director_directs_movie.parquet}
task: {type: node_classification}
model: {type: sage, ignore: [features, genres]}
