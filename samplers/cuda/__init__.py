"""Sampling on a GPU, with no size ever read back by the host.

Each array is as long as it could possibly need to be. It starts with exactly what the CPU would make from
the same key, and the rest is `PADDING`: a node with no edges, whose row reads as zeros.
"""

from graphmill.samplers.cuda.blocks import DeviceBlock, map_tensors, tensors_in, uncached
from graphmill.samplers.cuda.kernels import PADDING
from graphmill.samplers.cuda.neighbor import DeviceNeighbor, Request

__all__ = ["PADDING", "DeviceBlock", "DeviceNeighbor", "Request", "map_tensors", "tensors_in", "uncached"]
