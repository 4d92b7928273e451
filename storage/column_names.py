"""Finding the columns that a job means among the names that a table has."""

import re
from collections.abc import Sequence
from functools import lru_cache

ROW_NUMBERS = "Unnamed: 0", "__index_level_0__"  # what pandas calls them
_USUAL = {
    ("id",): ["nodeid", "node", "vertexid", "vertex"],
    ("src", "dst"): [
        "source target",
        "source destination",
        "source dest",
        "src dest",
        "from to",
        "srcid dstid",
        "sourceid targetid",
        "fromid toid",
        "startid endid",
        "fromnodeid tonodeid",
        "node1 node2",
        "id1 id2",
        "u v",
    ],
}


def spellings(wanted: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Map each wanted name to itself, or to the one name that differs only in case, spaces or punctuation."""
    exact, alike = set(names), dict[str, list[str]]()
    for name in exact.difference(wanted):
        alike.setdefault(_folded(name), []).append(name)
    matches = {name: [name] if name in exact else alike.pop(_folded(name), []) for name in wanted}
    return {name: found[0] for name, found in matches.items() if len(found) == 1}


def key_names(keys: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Return the table's names for all of its keys, or nothing if they are absent or in doubt."""
    if len(found := spellings(keys, names)) == len(keys):
        return found
    usual = [[*spellings(each.split(), names).values()] for each in _USUAL.get(tuple(keys), [])]
    whole = [own for own in usual if len(own) == len(keys) and set(own).issuperset(found.values())]
    return dict(zip(keys, whole[0], strict=True)) if len(whole) == 1 else {}


@lru_cache(2**15)
def _folded(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold()) or name
