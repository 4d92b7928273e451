"""How Numba kernels are compiled and cached, and the one instruction that Numba lacks."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import xxhash
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from graphmill.common.files import cache_folder

# Sums may be reordered, which lets them vectorise. NaN keeps its meaning, so that divergence shows.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "arcp"}}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call and keep the machine code in the cache folder, outside the install."""
    compiled = numba.njit(**_OPTIONS)(function)
    hosts_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_cache_for(function))
    with suppress(RuntimeError):  # nowhere to write: compile in each process
        compiled.enable_caching()
    numba.config.CACHE_DIR = hosts_folder
    return compiled


def _cache_for(function: Callable[..., Any]) -> Path:
    """Numba notices a change only in a kernel's own file, so name the folder after its helpers' files."""
    helpers = [value.py_func for value in function.__globals__.values() if numba.extending.is_jitted(value)]
    files = {__file__, *map(inspect.getfile, helpers)} - {inspect.getfile(function)}
    source = b"".join(Path(file).read_bytes() for file in sorted(files))
    return cache_folder() / "kernels" / xxhash.xxh3_64_hexdigest(source)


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
