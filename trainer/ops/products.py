"""Products of a tall matrix, which are most of a step.

torch calls MKL, which on AMD's processors runs at about half the speed of oneDNN, its other library.
oneDNN compiles code for each shape and allocates its result, so it gets whole chunks of one size.
"""

import torch
from llvmlite.binding import get_host_cpu_name
from torch import Tensor

_CHUNK = 2048  # rows
_PREFER_ONEDNN = (
    get_host_cpu_name().startswith("znver")
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and torch.backends.mkldnn.is_available()
)


def product(x: Tensor, weight: Tensor, out: Tensor) -> None:
    """Set `out` to `x @ weight`."""
    chunks, rest = _cut(x)
    by_output = weight.T.contiguous() if chunks else weight
    for rows in chunks:
        out[rows] = torch.ops.mkldnn._linear_pointwise(x[rows], by_output, None, "none", [], "")
    torch.mm(x[rest], weight, out=out[rest])


def weight_gradient(x: Tensor, grad: Tensor) -> Tensor:
    """Return `x.T @ grad`."""
    chunks, rest = _cut(x)
    total = x[rest].T @ grad[rest]
    for rows in chunks:  # as the gradient of a layer from grad to x, which has the layout of `total`
        operands = x[rows].to_mkldnn(), grad[rows].to_mkldnn()
        total += torch.ops.aten.mkldnn_linear_backward_weights(*operands, total, False)[0]
    return total


def _cut(x: Tensor) -> tuple[list[slice], slice]:
    whole = len(x) - len(x) % _CHUNK if _PREFER_ONEDNN and x.is_cpu and x.dtype == torch.float32 else 0
    return [slice(first, first + _CHUNK) for first in range(0, whole, _CHUNK)], slice(whole, None)
