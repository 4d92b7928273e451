"""The one place that imports PyG, which calls a function that torch 2.16 has removed."""

import importlib
from typing import Any

import torch

from graphmill.common.errors import InputError


def import_pyg() -> Any:
    """Return the `torch_geometric` module. After this call, a plain `import torch_geometric` works too.

    As it loads, PyG passes two small classes through `torch.jit.script`. They work as well uncompiled.
    """
    is_removed = not hasattr(torch.jit, "script")
    if is_removed:
        vars(torch.jit)["script"] = lambda kind: kind
    try:
        return importlib.import_module("torch_geometric")
    except ImportError:
        raise InputError("PyG is not installed. Run `pip install torch_geometric`.") from None
    finally:
        if is_removed:
            del vars(torch.jit)["script"]
