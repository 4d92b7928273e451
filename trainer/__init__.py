"""Kernels, models, tasks, the training loop, inference and model bundles. Nothing here knows of Ray."""
