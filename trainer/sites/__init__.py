"""A site is a worker's device and the feature rows that it can reach. `placement` picks one for a job.

Those for a GPU and for a shard are packages of their own: `trainer.gpu` and `trainer.sharded`.
"""
