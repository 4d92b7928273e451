import json
import shutil
from pathlib import Path

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from graphs import collection, communities, imported, train, vectors, with_column

import graphmill as gm


@pytest.mark.parametrize(
    "labels", [["no", "yes", "?"], [-1, 2**60, 7], [1.0, 2.0, 0.0], [True, False, False]]
)
def test_predictions_are_in_the_users_ids_and_labels_and_give_the_reported_score(labels):
    tables = with_column(communities(), "label", labels * 200)
    nodes, result = tables["nodes"], train(tables, train={"epochs": 20})
    table = gm.load_model(result.model).predict(gm.open_graph(result.graph))
    assert table.column_names == ["id", "prediction", *(f"score_{label}" for label in sorted(set(labels)))]
    assert table["id"].equals(nodes["id"])
    assert table["prediction"].type == nodes["label"].type
    is_right = np.array(table["prediction"]) == np.array(nodes["label"])
    assert is_right[np.array(nodes["split"]) == "test"].mean() == result.metrics["test"]["accuracy"] > 0.8
    assert np.allclose(np.sum(table.columns[2:], axis=0), 1)


def test_a_moved_bundle_scores_another_graph_with_new_nodes_and_no_labels():
    shutil.move(train(communities(), train={"epochs": 30}).model, "bundle")
    shutil.rmtree("graphmill-workspace")
    other = communities(900, seed=5)
    table = gm.load_model("bundle").predict(
        imported(other | {"nodes": other["nodes"].select(["id", "features"])})
    )
    assert np.mean(np.array(table["prediction"]) == np.array(other["nodes"]["label"])) > 0.9
    assert sorted(path.name for path in Path("bundle").iterdir()) == ["model.json", "weights.safetensors"]


def test_embeddings_and_subsets_and_files_agree():
    model = gm.load_model(train(communities(), model={"hidden": 16}).model)
    everything = model.embed()
    assert everything.schema == pa.schema({"id": pa.string(), "embedding": pa.list_(pa.float32(), 16)})
    some = model.embed(nodes=everything["id"].take([9, 4, 9]))
    assert some["id"].equals(everything["id"].take([4, 9]))
    assert np.allclose(
        some["embedding"].to_pylist(), everything["embedding"].take([4, 9]).to_pylist(), atol=1e-5
    )
    assert model.write("embed", "out/e.parquet") == 600
    assert pq.read_table("out/e.parquet").to_pylist() == everything.to_pylist()
    assert model.predict(nodes=[]).schema == model.predict().schema


def test_what_cannot_be_scored_is_named_and_nothing_is_written():
    result = train(communities())
    model, narrow = (
        gm.load_model(result.model),
        imported(with_column(communities(), "features", vectors(np.ones((600, 3))))),
    )
    with pytest.raises(gm.InputError, match="a vector of 8 values"):
        model.write("predict", "out.parquet", narrow)
    assert not list(Path().glob("*.parquet")) + list(Path().glob(".draft*"))
    with pytest.raises(gm.InputError, match=r"1 ids are not in .* 'nobody'"):
        model.predict(nodes=["n1", "nobody"])
    with Path(result.model, "weights.safetensors").open("ab") as file:
        file.write(b"!")
    with pytest.raises(gm.InputError, match=r"weights\.safetensors is damaged"):
        gm.load_model(result.model)


def test_a_bundle_records_the_choices_that_the_job_left_open():
    rings = collection([nx.cycle_graph(3 + i % 2) for i in range(12)], [0, 1] * 6)
    jobs = [(rings, "graph_classification"), (communities(30), "link_prediction")]
    graphs, links = (
        json.loads(Path(train(data, task=task, train={"max_steps": 1}).model, "model.json").read_text())
        for data, task in jobs
    )
    assert (graphs["task"]["readout"], links["task"]["scorer"], links["row_width"]) == ("mean", "dot", 128)


def test_a_graph_whose_messages_flow_otherwise_is_refused():
    gm.load_model(train(communities(), train={"epochs": 1}).model).save("moved")
    with pytest.raises(gm.InputError, match=r"undirected edge.*has .directed edge.*same settings"):
        gm.load_model("moved").predict(imported(communities(), directed=True), nodes="n3")


def test_a_bundle_with_an_infinite_score_loads():
    """A wild label among the test rows gives one."""
    model = gm.load_model(train(communities(), train={"epochs": 1}).model)
    model.description.metrics["test"]["loss"] = np.inf
    model.save("wild")
    assert gm.load_model("wild").description.metrics["test"]["loss"] == np.inf
