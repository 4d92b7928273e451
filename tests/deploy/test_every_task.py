"""Each task through the registry: by name, through the gate, and from the promoted weights."""

import numpy as np
import pytest
from graphs import train, varied_jobs

import graphmill as gm

JOBS = varied_jobs()


@pytest.mark.parametrize("name", JOBS)
def test_a_task_is_found_by_name_and_its_successor_starts_from_it(name):
    data, sections = JOBS[name]
    first = train(data, **sections)
    expected = gm.load_model(first.model).predict()
    assert gm.load_model("model").predict().equals(expected)

    standing_still = {"train": {"max_steps": 1, "lr": 1e-12}, "release": {"warm_start": True}}
    second = train(data, **sections | standing_still)
    assert (second.version, second.promoted) == (2, bool(first.metrics))  # an embedding has no score to judge
    last = gm.load_model("model@2").predict().columns[-1]
    np.testing.assert_allclose(last.to_pylist(), expected.columns[-1].to_pylist(), atol=1e-5)
