"""The one place that imports PyG, which calls a function that torch 2.16 has removed."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from graphmill.common.errors import InputError

_PYG = "torch_geometric"


def import_pyg() -> Any:
    """Return the `torch_geometric` module. After this call, a plain `import torch_geometric` works too."""
    if _PYG not in sys.modules and f"{_PYG}.data" in sys.modules:  # torch refuses its names a second time
        raise InputError("An earlier import of PyG failed. Restart Python, and call gm.import_pyg() first.")
    try:
        with pyg_importable():
            return importlib.import_module(_PYG)
    except ImportError:
        raise InputError("PyG is not installed. Run `pip install torch_geometric`.") from None


@contextmanager
def pyg_importable() -> Iterator[None]:
    """As it loads, PyG passes two small classes through `torch.jit.script`. They work as well uncompiled."""
    if _PYG in sys.modules or hasattr(torch.jit, "script"):
        yield
        return
    vars(torch.jit)["script"] = lambda kind: kind
    try:
        yield
    finally:
        del vars(torch.jit)["script"]
