import pytest
from graphs import communities, write_job

import graphmill as gm
from graphmill.deploy import preflight
from graphmill.deploy.preflight import check_job


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("task.label=lable", r"nodes have no column 'lable'\. Did you mean 'label'\? .*task\.label"),
        ("task.split=fold", r"no column 'fold'.*task\.split"),
        ("task.type=edge_regression", "edges have no column 'label'"),
        ("data.edges.src=from", r"edges\.parquet has no column 'from'.*data\.edges\.src"),
        ("data.nodes.features=[age]", r"no column 'age'.*data\.nodes\.features"),
    ],
)
def test_a_missing_column_is_refused_before_anything_is_scheduled(override, message):
    with pytest.raises(gm.InputError, match=message):
        gm.Scheduler().add(gm.Job.load(write_job(communities(30)), [override]), "0 3 * * *")
    assert gm.Scheduler().names() == []


def test_a_graphs_columns_come_from_its_manifest():
    gm.import_graph(communities(30), "graph")
    check_job(gm.Job(graph="graph", task="link_prediction"))
    with pytest.raises(gm.InputError, match="no column 'age'"):
        check_job(gm.Job(graph="graph", task={"type": "node_regression", "label": "age"}))


def test_a_large_table_that_would_have_to_be_scanned_is_left_to_the_run(monkeypatch, tmp_path):
    (tmp_path / "edges.csv").write_text("a,b\n1,2\n")
    job = gm.Job(data={"edges": "edges.csv"}, task="edge_regression")
    with pytest.raises(gm.InputError, match="no column 'src'"):
        check_job(job)
    monkeypatch.setattr(preflight, "_MOST_BYTES", 4)
    check_job(job)


def test_what_import_would_recognise_is_not_refused(tmp_path):
    (tmp_path / "edges.csv").write_text("Source,Target,Rating,When\n1,2,5,2024-01-01\n")
    task = {"type": "edge_regression", "label": "rating", "split": "time"}
    job = gm.Job(data={"edges": {"path": "edges.csv", "time": "When"}}, task=task)
    check_job(job)
    with pytest.raises(gm.InputError, match="Did you mean 'Rating'"):
        check_job(job.model_copy(update={"task": job.task.model_copy(update={"label": "ratings"})}))
