"""From a job's settings to a model bundle. Nothing here knows of Ray.

1. `recipe`: the settings, and their defaults. `tasks` say what to predict, and `models` with what network.
2. `problem`: a recipe checked against a graph. Its `blueprint` is all that was fitted before the first step.
3. `loop`: training, with `optimizer`, `evaluation`, `checkpoint` and `progress`.
4. `bundle`: the blueprint and the weights on disk. It predicts through `inference`.

`features` and `side_inputs` make a network's inputs, and `ops` are its kernels. `team` stands for the other
workers, and `sites` for the device. `retraining` carries a model to a newer graph, and `loader` serves a
loop of the user's own.
"""
