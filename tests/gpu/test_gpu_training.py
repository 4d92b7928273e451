"""Whole jobs on the GPU, held to the same jobs on the CPU."""

from pathlib import Path

import numpy as np
import pytest
import torch
from graphs import communities, imported, job, shop, train, varied_jobs, weights, with_column

import graphmill as gm
from graphmill.common import devices
from graphmill.deploy.workspace import Workspace
from graphmill.samplers import SAMPLERS
from graphmill.trainer import evaluation, loop
from graphmill.trainer.inference import layerwise, scorer
from graphmill.trainer.problem import Problem
from graphmill.trainer.team import GpuUse, Machine, Team

pytest.importorskip("triton")
from graphmill.trainer.gpu.site import GpuSite

pytestmark = pytest.mark.triton

TABLES = communities(90, width=40, degree=3)
DIAGONAL = {"type": "cluster", "diagonal": 1}
MODELS = {
    "sage": {"type": "sage", "hidden": 8, "input_dropout": 0.2},
    "gat": {
        "type": "gat",
        "hidden": 8,
        "heads": 2,
        "attention_dropout": 0.2,
        "residual": True,
        "layer_norm": True,
    },
}


def settings(model="sage", fanout=(3, 2), **train):
    """Three steps an epoch, of which the last is short."""
    return {
        "model": MODELS[model],
        "sampler": {"batch_size": 20, "fanout": list(fanout)},
        "train": {"epochs": 1, "lr": 0.02} | train,
    }


def losses(result):
    return [epoch["loss"] for epoch in result.epochs]


@pytest.fixture
def on_cpu(monkeypatch):
    def call(function, *arguments, **options):
        with monkeypatch.context() as patch, torch._C.DisableTorchFunction():
            patch.setattr(devices, "gpu_count", lambda: 0)
            return function(*arguments, **options)

    return call


@pytest.mark.parametrize(
    ("model", "fanout", "free", "placement"),
    [
        ("sage", [3, 2], 10**6, "sampling on the GPU, all features"),
        ("gat", [3, 2], 10**6, "sampling on the GPU, all features"),
        ("sage", [3, 2], 10_000, "sampling on the GPU, the hottest 2"),
        ("gat", [-1, 2], 10**6, "sampling on the CPU, all features"),
        ("sage", [3, 2], 0, "sampling on the CPU, the hottest 0%"),
    ],
)
def test_every_placement_trains_the_cpus_model(
    gpu, on_cpu, model, fanout, free, placement, monkeypatch, capsys
):
    monkeypatch.setattr(type(gpu), "free_bytes", lambda self: free)
    monkeypatch.setattr(GpuSite, "steps_between_reads", 2)
    actual = gm.train(job(TABLES, **settings(model, fanout)))
    assert placement in capsys.readouterr().err
    expected = on_cpu(train, TABLES, **settings(model, fanout))
    assert losses(actual) == pytest.approx(losses(expected), rel=1e-4)
    torch.testing.assert_close(weights(actual), weights(expected), atol=1e-3, rtol=0)
    assert actual.metrics["test"] == pytest.approx(expected.metrics["test"], rel=1e-3)


@pytest.mark.parametrize(
    "sampler", [*({"type": kind.model_fields["type"].default} for kind in SAMPLERS[1:]), DIAGONAL], ids=str
)
def test_every_other_sampler_feeds_the_gpu(gpu, on_cpu, sampler):
    chosen = settings(max_steps=2) | {"sampler": sampler | {"batch_size": 20}}
    tables = with_column(TABLES, "split", ["train"] * 40 + [None] * 50)  # evaluation is the same for all
    actual, expected = train(tables, **chosen), on_cpu(train, tables, **chosen)
    assert losses(actual) == pytest.approx(losses(expected), rel=1e-4)
    torch.testing.assert_close(weights(actual), weights(expected), atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", varied_jobs())
def test_every_task_trains_and_predicts_as_on_the_cpu(gpu, on_cpu, name):
    tables, sections = varied_jobs()[name]
    sections = sections | {
        "train": {"max_steps": 2},
        "model": sections["model"] | {"layers": 1 + (name == "virtual node")},
    }
    actual, expected = train(tables, **sections), on_cpu(train, tables, **sections)
    assert losses(actual) == pytest.approx(losses(expected), rel=1e-3)
    model = gm.load_model(actual.model)
    scores = [table.columns[-1].to_pylist() for table in (model.predict(), on_cpu(model.predict))]
    np.testing.assert_allclose(*scores, atol=1e-4)
    with pytest.raises(gm.InputError, match="Use float32"):
        train(tables, **sections | {"train": {"precision": "bfloat16"}})


@pytest.mark.parametrize("name", ["typed", "directed", "timed"])
def test_types_reverse_relations_and_times_train_and_predict_as_on_the_cpu(gpu, on_cpu, name):
    data = shop(users=24, items=12, timed=name == "timed")
    sections = {"model": {"hidden": 4, "dropout": 0, "layers": 1}, "train": {"max_steps": 2}}
    if name == "directed":
        data = communities(30, degree=2) | {"directed": True}
    elif name == "timed":
        items = data["nodes"][0]
        items |= {"table": items["table"].append_column("since", [np.arange(12) * 3]), "time": "since"}
        sections["task"] = {
            "type": "link_prediction",
            "relation": "buys",
            "ranked_against": 2,
            "scorer": "mlp",
        }
    actual, expected = train(data, **sections), on_cpu(train, data, **sections)
    assert losses(actual) == pytest.approx(losses(expected), rel=1e-3)
    assert actual.metrics["test"]["loss"] == pytest.approx(expected.metrics["test"]["loss"], rel=1e-3)
    model = gm.load_model(actual.model)
    scores = [table.columns[-1].to_pylist() for table in (model.predict(), on_cpu(model.predict))]
    np.testing.assert_allclose(*scores, atol=1e-4)


def test_a_step_that_is_not_recorded_may_draw_any_number_of_masks(gpu, on_cpu, monkeypatch):
    monkeypatch.setattr("graphmill.trainer.ops.backend._KEYS_PER_STEP", 1)  # as with hundreds of relations
    chosen = settings(max_steps=1) | {"model": {"type": "mpnn", "hidden": 4}}
    tables = with_column(TABLES, "split", ["train"] * 20 + [None] * 70)
    assert losses(train(tables, **chosen)) == pytest.approx(losses(on_cpu(train, tables, **chosen)), rel=1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="only CUDA has a generator of its own")
def test_torchs_own_dropout_follows_the_steps_seed(gpu):
    def mask(seed):
        torch.default_generator.manual_seed(seed)
        with gpu.seeded():
            return torch.dropout(torch.ones(99, device=gpu.device), 0.5, True).tolist()

    before = torch.cuda.get_rng_state()
    assert mask(1) == mask(1) != mask(2)
    assert torch.equal(torch.cuda.get_rng_state(), before)


def test_a_model_that_is_not_fused_trains_on_a_shard(gpu, on_cpu):
    model = {"type": "gatv2", "hidden": 4, "heads": 2, "dropout": 0}  # a shard would draw other masks
    sections = settings(max_steps=2) | {"model": model}
    problem = Problem.prepare(imported(TABLES), job(TABLES, **sections))
    team = Team(gpu=GpuUse(), machine=Machine("a", 2**40), placement="sharded")
    actual = loop.fit(problem, team, Path("checkpoint")).metrics["test"]
    assert actual == pytest.approx(on_cpu(train, TABLES, **sections).metrics["test"], rel=1e-3)


def test_bfloat16_follows_float32_and_keeps_float32_weights(gpu, on_cpu):
    actual = train(TABLES, **settings("gat", precision="bfloat16"))
    expected = on_cpu(train, TABLES, **settings("gat"))
    assert losses(actual) != pytest.approx(losses(expected), rel=1e-5)
    assert losses(actual) == pytest.approx(losses(expected), rel=0.03)
    assert actual.metrics["test"]["loss"] == pytest.approx(expected.metrics["test"]["loss"], rel=0.05)
    assert {value.dtype for value in weights(actual).values()} == {torch.float32}


def test_an_interrupted_run_resumes_to_the_same_weights(gpu, monkeypatch):
    chosen, step = settings(epochs=2, max_steps=4, checkpoint_seconds=0), loop._Training.step
    unbroken = train(TABLES, **chosen)

    def interrupt(training, batch):
        if training.state.position.steps == 2:
            raise KeyboardInterrupt
        return step(training, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(GpuSite, "steps_between_reads", 2)
        patch.setattr(loop._Training, "step", interrupt)
        train(TABLES, **chosen)
    assert list(Path().rglob("checkpoint.safetensors"))
    resumed = gm.resume(Workspace().records()[-1].run, progress=False)
    torch.testing.assert_close(weights(resumed), weights(unbroken), atol=0, rtol=0)


def test_weights_spoiled_by_the_last_step_before_a_checkpoint_are_not_saved(gpu, monkeypatch):
    step = loop._Training.step

    def spoil(training, batch):
        loss = step(training, batch)
        training.parameters[0].data.fill_(torch.nan)
        return loss

    monkeypatch.setattr(loop._Training, "step", spoil)
    with pytest.raises(gm.GraphmillError, match="diverged"):
        train(TABLES, **settings(max_steps=1, checkpoint_seconds=0))
    assert not list(Path().rglob("*.safetensors"))


def test_sampled_validation_reads_through_the_cache(gpu, on_cpu, monkeypatch):
    monkeypatch.setattr(evaluation, "_CHEAP_EDGES", 0)
    monkeypatch.setattr(scorer, "FANOUT", 2)
    chosen = settings(epochs=2, max_steps=4) | {"resources": {"graph_gb_per_gpu": 6e-6}}
    actual, expected = train(TABLES, **chosen), on_cpu(train, TABLES, **chosen)
    assert actual.metrics["val"]["loss"] not in [
        pytest.approx(e["val"]["loss"], rel=1e-3) for e in actual.epochs
    ]
    assert actual.epochs[0]["val"] == pytest.approx(expected.epochs[0]["val"], rel=1e-3)


@pytest.mark.parametrize(("free", "nodes"), [(10**6, None), (10**6, ["n3", "n40"]), (0, None)])
def test_predictions_and_embeddings_are_the_cpus(gpu, on_cpu, free, nodes, monkeypatch):
    model = gm.load_model(on_cpu(train, TABLES, **settings("gat")).model)
    monkeypatch.setattr(type(gpu), "free_bytes", lambda self: free)
    monkeypatch.setattr(layerwise, "_CHUNK_EDGES", 300)
    for score, column in ((model.predict, "score_class 1"), (model.embed, "embedding")):
        actual, expected = score(nodes=nodes), on_cpu(score, nodes=nodes)
        assert actual["id"] == expected["id"]
        np.testing.assert_allclose(actual[column].to_pylist(), expected[column].to_pylist(), atol=1e-4)
    assert all(parameter.is_cpu for parameter in model.network.parameters())


def test_running_out_of_memory_names_the_settings_to_lower(gpu, monkeypatch):
    def fail(*arguments):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    monkeypatch.setattr(loop._Training, "loss", fail)
    with pytest.raises(gm.GraphmillError, match=r"ran out of memory.*sampler\.batch_size.*graph_gb_per_gpu"):
        train(TABLES, **settings())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="only CUDA can report a wait")
@pytest.mark.parametrize("model", MODELS)
def test_a_step_never_waits_for_the_device(gpu, model, monkeypatch):
    step, modes = loop._Training.step, iter(["default", "error", "error"])  # recording the first step waits

    def strict(training, batch):
        torch.cuda.set_sync_debug_mode(next(modes))
        try:
            return step(training, batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(loop._Training, "step", strict)
    assert train(TABLES, **settings(model)).epochs[0]["steps"] == 3
