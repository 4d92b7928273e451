from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from graphs import communities, from_edges, train, write_job

import graphmill as gm

JOB = "data: {nodes: n.csv, edges: ../e.csv}\ntask: {type: node_classification}\n"
TYPED = """
data:
  nodes: [n.csv]
  edges: [&first {path: e.csv, relation: a}, {<<: *first, relation: b}]
task: {type: node_classification}
"""
DOUBLING = f"a0: &a0 {'x' * 1000}\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(25))


def load(text, *overrides):
    Path("jobs").mkdir(exist_ok=True)
    Path("jobs/my papers.yaml").write_text(text)
    return gm.Job.load("jobs/my papers.yaml", overrides)


def test_paths_names_and_overrides():
    job = load(JOB, "train.lr=1e-3", "sampler.fanout=[5, 5]", "model.type=gat", "data.nodes.id=paper")
    assert (job.name, job.train.lr, job.sampler.fanout, job.model.heads) == ("my_papers", 0.001, [5, 5], 4)
    assert (job.data.nodes.path, job.data.nodes.id) == (str(Path("jobs/n.csv").absolute()), "paper")
    assert gm.Job.model_validate(job.model_dump()) == job


def test_overrides_reach_into_lists_of_tables():
    data = load(TYPED, "data.edges.0.time=t", "data.nodes.0.id=paper").data
    assert [(table.relation, table.time) for table in data.edges] == [("a", "t"), ("b", None)]
    assert (data.nodes[0].path, data.nodes[0].id) == (str(Path("jobs/n.csv").absolute()), "paper")


def test_a_bad_value_from_python_is_an_input_error():
    with pytest.raises(gm.InputError, match=r"Job: model\.dropout: .* less than 1"):
        gm.Job(graph="g", task="node_classification", model={"dropout": 2})
    with pytest.raises(gm.InputError, match=r"Neighbor: unknown key 'fanuot'"):
        gm.samplers.Neighbor(fanuot=[5])


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (JOB + "trian: {}", [], "unknown key 'trian'. Did you mean 'train'"),
        (JOB, ["model.hiden=3"], "model: unknown key 'hiden'. Did you mean 'hidden'"),
        (JOB, ["model.type=gta"], "model: unknown type 'gta'. Did you mean 'gat'"),
        (JOB, ["model.dropout=1"], "model.dropout: .* less than 1, but is 1"),
        (JOB, ["model.type=gat", "model.hidden=10"], "multiple of heads"),
        (JOB, ["sampler.fanout=[0]"], "sampler.fanout: is"),
        (JOB, ["task.split=[0.8, 0.3, 0.1]"], "task.split: .* three fractions"),
        (JOB, ["train.lr=.nan"], "train.lr: .*finite"),
        (JOB, ["train.lr"], "section.key=value"),
        (JOB, ["graph=g"], "either `data`"),
        (JOB, ["name=../up"], "name: "),
        (JOB, ["data.edges=gs://bucket/e"], "data.edges.path: .*URL"),
        (JOB + "task: {}", [], "'task' is given twice.*line 3"),
        ("graph: g", [], "task is missing"),
        ("a: [", [], "not valid YAML"),
        ("", [], "not a job"),
        (TYPED, ["data.edges.2.time=t"], "'2' must be a place in it, from 0 to 1"),
        (TYPED, ["data.edges.time=t"], "'time' must be a place in it"),
        pytest.param("#" * 2**20 + "\n", [], "over 1,048,576 bytes", id="large"),
        pytest.param("a: " + "[" * 33 + "]" * 33, [], "deeper than 32", id="deep"),
        pytest.param("a: " + "{a: " * 600, [], "deeper than 32", id="deeper than the parser goes"),
        ("a: &a [*a]", [], "deeper than 32"),
        pytest.param(DOUBLING, [], "with its aliases written out", id="aliases"),
    ],
)
def test_a_fault_is_named(text, overrides, message):
    with pytest.raises(gm.InputError, match=message):
        load(text, *overrides)


def test_defaults_follow_the_training_set_and_each_other():
    graph = from_edges(200_000, [], [], clusters=1)

    def resolved(seeds, *overrides):
        return load(JOB, *overrides).resolved(graph, np.arange(seeds))

    few, many = resolved(140), resolved(200_000)
    assert (few.model.layers, len(few.sampler.fanout), few.train.epochs) == (2, 2, 300)
    assert (many.model.layers, many.sampler.fanout, many.train.epochs) == (3, [15, 10, 5], 10)
    assert resolved(140, "sampler.fanout=[4]").model.layers == 1
    assert resolved(140, "model.type=gat", "model.heads=3").model.hidden % 3 == 0
    with pytest.raises(gm.InputError, match=r"1 hops, but model\.layers is 3"):
        resolved(140, "sampler.fanout=[4]", "model.layers=3")


def test_tables_are_imported_again_only_when_they_change():
    job = write_job(communities(), "train: {epochs: 1}")
    first, second = gm.train(job, progress=False), gm.train(job, progress=False)
    pq.write_table(communities()["edges"][:100], "edges.parquet")
    third = gm.train(job, progress=False)
    assert [result.graph_version for result in (first, second, third)] == [1, 1, 2]
    assert gm.open_graph(third.graph).num_edges <= 100
    assert gm.load_model("job@3").description.metrics == third.metrics


def test_tables_in_memory_are_known_by_content():
    first, same, other = (train(communities(seed=seed), train={"epochs": 1}) for seed in (0, 0, 1))
    assert (first.graph, first.graph_version) == (same.graph, same.graph_version)
    assert first.graph != other.graph


def test_what_can_never_fit_fails_at_once():
    with pytest.raises(gm.InputError, match="2 × 4096 CPUs"):
        train(communities(), resources={"workers": 2, "cpus_per_worker": 4096})
