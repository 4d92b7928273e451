"""How Numba kernels are compiled and cached, and the one instruction that Numba lacks."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from numbers import Number
from pathlib import Path
from typing import Any

import numba
import xxhash
from filelock import FileLock
from llvmlite import ir
from numba.core import caching, cgutils
from numba.core.runtime import rtsys
from numba.extending import intrinsic, is_jitted

from graphmill.common.files import cache_folder

# Sums may be reordered, which lets them vectorise. NaN keeps its meaning, so that divergence shows.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "arcp"}}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call and keep the machine code in the cache folder, outside the install."""
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # nowhere to write: compile in each process
        compiled._cache = _Cache(function)
    return compiled


class _BySource(caching.UserWideCacheLocator):
    """Numba goes by a file's path, so code that travels with a job would be compiled for each new cluster."""

    def __init__(self, function: Any, file: str) -> None:
        super().__init__(function, file)
        self._folder = (
            cache_folder() / "kernels" / xxhash.xxh3_64_hexdigest(_source(function) + _read(__file__))
        )

    def get_cache_path(self) -> str:
        return str(self._folder)


class _Cache(caching.FunctionCache):
    class _impl_class(caching.CompileResultCacheImpl):
        _locator_classes = (_BySource,)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all of its compiler, which takes half a second. Running needs none."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, code: Any) -> None:
        """Unlocked, two workers may store different signatures under one number."""
        with FileLock(Path(self.cache_path, "lock")):
            super().save_overload(signature, code)


def _source(function: Any) -> bytes:
    """Return all that may be compiled into a function: its file, its helpers' files, and their numbers."""
    names, file = function.__globals__, inspect.getfile(function)
    helpers = {inspect.getfile(each.py_func): each.py_func for each in names.values() if is_jitted(each)}
    numbers = [item for item in names.items() if isinstance(item[1], Number)]
    theirs = (_source(helper) for other, helper in helpers.items() if other != file)
    return b"".join([_read(file), ascii(numbers).encode(), *theirs])


@cache
def _read(file: str) -> bytes:
    return Path(file).read_bytes()


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into the kernels that call it. It cannot allocate, and so counts no references."""
    return numba.njit(forceinline=True, _nrt=False, **_OPTIONS)(function)


@intrinsic
def prefetch(typing_context: Any, array: Any, position: Any) -> Any:
    """Start loading the element at a flat `position` of a contiguous array. Any position is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        offset = context.cast(builder, arguments[1], position, numba.int64)
        address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
        word = cgutils.int32_t
        shape = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], shape)
        builder.call(hint, [address, word(0), word(3), word(1)])  # a read, for all cache levels, of data

    return numba.void(array, position), generate


@inline
def prefetch_row(matrix: Any, row: int) -> None:
    """Start loading every cache line of a row of 4-byte values."""
    width = matrix.shape[1]
    for column in range(0, width + 15, 16):
        prefetch(matrix, row * width + min(column, width - 1))
