import pytest

import graphmill as gm
from graphmill.common import devices
from graphmill.common.threads import limit_threads
from graphmill.deploy import resources
from graphmill.deploy.resources import Grant, Resources
from graphmill.trainer.team import GpuUse


@pytest.fixture
def grant(monkeypatch):
    def on_machine(gpus, ray=True, precision="float32", **asked):
        monkeypatch.setattr(devices, "gpu_count", lambda: gpus)
        monkeypatch.setattr(resources, "find_spec", lambda name: ray)
        with limit_threads(16):
            return Resources(**asked).grant(precision)

    return on_machine


def test_each_gpu_gets_a_worker_and_a_share_of_the_cores(grant):
    assert grant(0) == grant(4, gpus_per_worker=0) == Grant(1, None, None)
    assert grant(1) == grant(4, ray=False) == Grant(1, None, GpuUse())
    assert grant(4) == Grant(4, 4, GpuUse())
    assert grant(4, workers=2, graph_gb_per_gpu=1.5) == Grant(2, 8, GpuUse(1_500_000_000))


@pytest.mark.parametrize(
    ("gpus", "asked", "message"),
    [
        (0, {"gpus_per_worker": 1}, "1 × 1 GPUs.*can use 0"),
        (2, {"workers": 3}, "3 × 1 GPUs.*Lower resources.workers"),
        (0, {"precision": "bfloat16"}, "needs a GPU"),
        (2, {"workers": 2, "ray": False}, "needs Ray"),
    ],
)
def test_what_can_never_be_given_is_refused_at_once(grant, gpus, asked, message):
    with pytest.raises(gm.InputError, match=message):
        grant(gpus, **asked)
