"""A network's outputs outside training: `scorer` picks the route, and `layerwise` is the exact one."""

from graphmill.trainer.inference.layerwise import DEFAULT_MEMORY

__all__ = ["DEFAULT_MEMORY"]
