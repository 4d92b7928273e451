"""How Triton kernels are sized and started."""

import threading
from typing import Any

import torch
import triton
import triton.language as tl

TILE = 2048  # values that a program holds at once: 16 for each thread of 4 warps

_lock = threading.Lock()  # a first launch compiles, and the interpreter keeps its state in globals


def launch(kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
    """Queue `kernel` on the current stream of its first argument's device."""
    if programs:
        with _lock, torch.cuda.device_of(arguments[0]):
            # Triton 3.9 warns unless it is told this, and later ones stop fusing multiplies with adds.
            kernel[(programs,)](*arguments, **constants, enable_fp_fusion=True)


def rows_per_tile(values_per_row: int) -> int:
    return max(1, TILE // values_per_row)


@triton.jit
def span(index: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    """Return the positions of tile number `index`, in 64 bits so that addresses made from them are too."""
    return index.to(tl.int64) * SIZE + tl.arange(0, SIZE)
