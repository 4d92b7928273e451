"""The draws of `common.keys` in Triton, bit for bit."""

import triton
import triton.language as tl

from graphmill.common import keys

GOLDEN, MIX_A, MIX_B = map(tl.constexpr, (keys.GOLDEN, keys.MIX_A, keys.MIX_B))
MIX32_A, MIX32_B = map(tl.constexpr, (keys.MIX32_A, keys.MIX32_B))


@triton.jit
def draw(key: tl.tensor, counter: tl.tensor) -> tl.tensor:
    bits = key.to(tl.uint64) + counter.to(tl.uint64) * GOLDEN
    bits = (bits ^ (bits >> 30)) * MIX_A
    bits = (bits ^ (bits >> 27)) * MIX_B
    return bits ^ (bits >> 31)


@triton.jit
def below(bits: tl.tensor, bound: tl.tensor) -> tl.tensor:
    return (((bits >> 32) * bound.to(tl.uint64)) >> 32).to(tl.int64)


@triton.jit
def draw32(key: tl.tensor, counter: tl.tensor) -> tl.tensor:
    bits = key.to(tl.uint32) + counter.to(tl.uint32)
    bits = (bits ^ (bits >> 16)) * MIX32_A
    bits = (bits ^ (bits >> 15)) * MIX32_B
    return bits ^ (bits >> 16)


@triton.jit
def is_dropped(key: tl.tensor, item: tl.tensor, part: tl.tensor, DROPOUT: tl.constexpr) -> tl.tensor:
    """Say whether dropout removes a row's column, or an edge's head. `key` points to the key."""
    threshold: tl.constexpr = int(DROPOUT * 2.0**32)
    return draw32(draw(tl.load(key), item), part).to(tl.int64) < threshold
