"""Whether there is a GPU to use."""

from importlib.util import find_spec

import torch


def gpu_count() -> int:
    """Return the number of GPUs that torch can see and Triton can program."""
    return torch.cuda.device_count() if torch.cuda.is_available() and find_spec("triton") else 0
