"""Counter-based randomness: a draw is a pure function of a key and a counter.

Results therefore do not depend on threads or workers, and resuming needs no generator state.
Keys are passed as signed 64-bit integers, which NumPy, Numba and torch all hold without conversion.
"""

import numpy as np
import xxhash

from graphmill.common.jit import inline

# The constants of SplitMix64 (Steele, Lea and Flood 2014) and of Wellons's lowbias32.
GOLDEN, MIX_A, MIX_B = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
MIX32_A, MIX32_B = 0x7FEB352D, 0x846CA68B


def derive(*parts: int | str) -> int:
    """Return a key that is unrelated to that of any other sequence of parts."""
    return xxhash.xxh3_64_intdigest("/".join(map(str, parts)).encode()) >> 1


@inline
def draw(key: int, counter: int) -> np.uint64:
    """Return 64 random bits, which may serve as a further key. One to one in `counter`."""
    bits = np.uint64(key) + np.uint64(counter) * np.uint64(GOLDEN)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(MIX_A)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(MIX_B)
    return bits ^ (bits >> np.uint64(31))


@inline
def below(bits: np.uint64, bound: int) -> np.int64:
    """Map random bits to [0, bound) by a multiply and a shift, with no division. `bound` ≤ 2^32."""
    return np.int64(((bits >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))


@inline
def uniform(bits: np.uint64) -> float:
    """Map random bits to [0, 1)."""
    return float(np.int64(bits >> np.uint64(11))) / 2.0**53


@inline
def draw32(key: int, counter: int) -> np.uint32:
    """Return 32 random bits, by 32-bit steps only, so that a loop over `counter` vectorises."""
    bits = np.uint32(np.uint32(key) + np.uint32(counter))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(MIX32_A))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(MIX32_B))
    return np.uint32(bits ^ (bits >> np.uint32(16)))
