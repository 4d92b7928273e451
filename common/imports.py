"""Importing torch and Numba. Searching their many lasting objects for garbage takes half a second."""

import atexit
import gc
import sys
from importlib import import_module
from types import ModuleType

_is_own_process = False


def load(name: str) -> ModuleType:
    """Import a module with the garbage collector paused."""
    was_collecting, is_new = gc.isenabled(), name not in sys.modules
    gc.disable()
    try:
        return import_module(name)
    finally:
        if is_new and _is_own_process:
            gc.freeze()
        if was_collecting:
            gc.enable()


def claim_process() -> None:
    """Never search what `load` made, nor anything at exit. Only our own programs may decide that."""
    global _is_own_process
    _is_own_process = True
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    if "triton" in sys.modules:  # which would report its objects as leaks
        gc.unfreeze()
    else:
        gc.freeze()
