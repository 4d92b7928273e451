import numpy as np
import pyarrow as pa
import pytest

from graphmill.storage.ids import IdIndex, id_keys


@pytest.mark.parametrize(("lowest", "stride"), [(0, 1), (3, 2), (-5, 1), (0, 1000), (2**40, 1)])
def test_ids_are_numbered_as_a_dict_would_number_them(lowest, stride):
    rng = np.random.default_rng(0)
    ids = lowest + stride * rng.permutation(200)[:150]
    index, numbers = IdIndex(pa.array(ids)), {value: number for number, value in enumerate(ids.tolist())}
    asked = [*(lowest + stride * np.arange(-3, 210)).tolist(), -(2**63), 2**63 - 1]
    assert index.find(pa.array(asked)).tolist() == [numbers.get(value, -1) for value in asked]
    grown = [numbers.setdefault(value, len(numbers)) for value in asked]
    assert index.add(pa.array(asked)).tolist() == index.find(pa.array(asked)).tolist() == grown


def test_the_keys_of_texts_never_change():
    keys = [-2152535657050944081, -1993094433066242460, -6111504777587088640, 850754078050788402]
    assert id_keys(pa.array(["", "é", "8 bytes.", "user17@example.org"])).tolist() == keys
