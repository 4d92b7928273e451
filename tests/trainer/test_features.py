"""Ordinary columns as a model's inputs."""

import datetime as dt
from decimal import Decimal

import networkx as nx
import numpy as np
import pyarrow as pa
import pytest
import torch
from graphs import collection, communities, imported, train, vectors, with_column
from sklearn.preprocessing import MultiLabelBinarizer, OneHotEncoder, QuantileTransformer, StandardScaler

import graphmill as gm
from graphmill.deploy.workspace import Workspace
from graphmill.samplers import Neighbor
from graphmill.storage.graph_parts import NodeRange
from graphmill.trainer import ops
from graphmill.trainer.features import Encoder, Reserved, layout
from graphmill.trainer.tasks import NodeClassification

N = 400
ALL = np.arange(N)


def table_of(columns, features=None, **settings):
    nodes = pa.table({"id": range(len(next(iter(columns.values())))), **columns})
    edges = pa.table({"src": [0], "dst": [1]})
    return imported({"nodes": {"table": nodes, "features": features}, "edges": edges}, **settings)


def encoded(values, training=None, **options):
    table = table_of({"x": values})
    encoder = Encoder.fit(table, np.arange(training or len(values)), **options)
    return encoder.encode(table, may_be_sparse=False).numpy()


def mixed(rows=N, seed=0):
    """Return a column for each encoding, named for the kind that it should get and a variant."""
    rng = np.random.default_rng(seed)
    gaps, seconds = rng.random(rows) < 0.1, rng.integers(10**9, 12 * 10**8, rows)
    tags = [rng.choice(list("abcde"), rng.integers(4), replace=False).tolist() for _ in range(rows)]
    return {
        "number": pa.array(rng.normal(size=rows), mask=gaps),
        "number/distinct amounts": rng.lognormal(15, 1, rows).astype(np.int64),
        "number/decimal": [Decimal(int(cents)) / 100 for cents in rng.integers(500, size=rows)],
        "number/duration": pa.array(rng.integers(99, size=rows), pa.duration("s")),
        "number/text": np.where(gaps, "N/A", rng.normal(size=rows).astype(str)),
        "boolean": pa.array(rng.random(rows) < 0.5, mask=gaps),
        "boolean/text": rng.choice(["Yes", "no", ""], rows),
        "timestamp": pa.array(seconds, pa.timestamp("s", "UTC"), mask=gaps),
        "timestamp/date": pa.array((seconds // 86400).astype(np.int32), pa.date32()),
        "timestamp/text": seconds.astype("datetime64[s]").astype(str),
        "category": rng.choice(["New York", "Paris, Texas", "Oslo"], rows),
        "category/post codes": [f"{code:05}" for code in rng.integers(40, size=rows)],
        "category/vehicles": rng.choice(["train", "bus"], rows),
        "tags": tags,
        "tags/printed": [str(row) for row in tags],
        "tags/piped": ["|".join(row) for row in tags],
        "text": [f"A w{a}, w{b} w{c}!" for a, b, c in rng.integers(200, size=(rows, 3))],
        "vector": vectors(rng.normal(size=(rows, 3))),
    }


@pytest.fixture(scope="module")
def columns():
    return mixed()


def test_each_column_is_read_as_what_it_holds(columns):
    encoder = Encoder.fit(table_of(columns), ALL)
    assert {part.name: part.kind for part in encoder.parts} == {name: name.split("/")[0] for name in columns}


def test_what_is_no_feature_is_left_out_and_named():
    rng = np.random.default_rng(0)
    useless = {
        "id": {"shopId": rng.integers(9, size=N), "owner_id": rng.choice(["a", "b"], N)},
        "unique to each row": {
            "row": ALL + 1,
            "account": rng.choice(10**9, N, replace=False),
            "email": [f"u{row}@example.org" for row in ALL],
            "name": [f"Customer {row}" for row in ALL],
        },
        "split": {"part": ALL % 2, "old": rng.choice(["Train", "test", "unused"], N), "fold": ALL % 10},
        "constant": {"one": [1.5] * N, "same": [["a", "b"]] * N},
        "empty": {"blank": pa.nulls(N, pa.float64())},
        "label": {"label": ALL % 3, "status": ALL % 2},
        "no encoding for its type": {"address": [{"number": row % 7} for row in range(N)]},
        "in model.ignore": {"age": rng.integers(90, size=N)},
    }
    table = table_of({name: values for group in useless.values() for name, values in group.items()})
    encoder = Encoder.fit(table, ALL, Reserved("status", "part"), ignore=["age"])
    assert not encoder.parts
    assert encoder.left_out == {"id": "id"} | {name: why for why, group in useless.items() for name in group}
    assert "one, same (constant)" in encoder.notes()[0]


def test_the_edges_time_and_weight_are_left_out():
    edges = pa.table({"src": [0, 1, 2], "dst": [1, 2, 0], "w": [1, 2, 2], "t": [5, 5, 6], "fee": [3, 3, 4]})
    graph = imported({"edges": {"table": edges, "weight": "w", "time": "t"}})
    assert Encoder.fit(graph.edges, np.arange(3)).left_out == {"w": "weight", "t": "time"}


def test_a_list_or_a_features_vector_settles_the_choice():
    given = {"features": vectors(np.eye(N, 2)), "age": ALL % 9, "user_id": ALL, "odd": [{"a": 1}] * N}

    def names(features=None, **options):
        return [part.name for part in Encoder.fit(table_of(given, features), ALL, **options).parts]

    assert names() == ["features"]
    assert names(ignore=["features"]) == ["age"]
    assert names(["user_id"]) == ["user_id"]
    assert names([]) == []
    with_split = table_of(given | {"split": ["train"] * N})
    assert "split (split)" in Encoder.fit(with_split, ALL, Reserved.by(NodeClassification())).notes()[-1]
    with pytest.raises(gm.InputError, match="'odd' has the type struct"):
        names(["odd"])


def test_numbers_are_standardised_and_imputed_from_training_rows_only():
    x = encoded([10, 30, None, 50, np.nan, 1e9], training=3)
    np.testing.assert_allclose(x, [[-1, 0], [1, 0], [0, 1], [3, 0], [0, 1], [10, 0]], atol=1e-6)
    values = np.random.default_rng(0).normal(5e6, 3, (N, 1))
    np.testing.assert_allclose(encoded(values[:, 0]), StandardScaler().fit_transform(values), atol=1e-5)


def test_a_heavy_tail_gets_the_normal_scores_of_its_ranks_and_zeros_stay():
    values = np.random.default_rng(0).lognormal(3, 2, (N, 1))
    expected = QuantileTransformer(n_quantiles=N, output_distribution="normal").fit_transform(values)
    assert np.median(np.abs(encoded(values[:, 0]) - expected)) < 0.05
    assert np.abs(encoded(np.r_[values[:, 0], 1e300, -1e99])).max() < 4
    assert np.count_nonzero(encoded(np.where(ALL < 20, values[:, 0], 0))) == 20


def test_a_timestamp_tells_the_time_of_day_and_week_whatever_its_form():
    moments = [dt.datetime(2024, 1, 1) + dt.timedelta(hours=int(hour)) for hour in ALL]
    x = encoded(moments)
    trend, day, week = x[:, 0], x[:, [1, 3]], x[:, [2, 4]]
    assert (np.diff(trend) > 0).all()
    assert np.allclose(day[24:], day[:-24], atol=1e-4) and np.allclose(day[12:], -day[:-12], atol=1e-4)
    assert np.allclose(week[168:], week[:-168], atol=1e-4)
    assert np.allclose(encoded([moment.isoformat() for moment in moments]), x)


def test_categories_and_their_lists_match_scikit_learn(columns):
    codes = np.array([[7], [3], [7], [3], [9]])
    expected = OneHotEncoder(handle_unknown="ignore").fit(codes[:4]).transform(codes).toarray()
    assert (encoded(codes[:, 0], training=4, categories=["x"]) == expected).all()
    expected = MultiLabelBinarizer().fit_transform(columns["tags"])
    for variant in ("", "/printed", "/piped"):
        assert (encoded(columns[f"tags{variant}"]) == expected).all()


def test_many_categories_and_words_keep_a_bounded_width_in_sparse_rows():
    codes = np.random.default_rng(0).integers(3000, size=9000)
    table = table_of({"shop": [f"s{code}" for code in codes], "memo": [f"for w{code}" for code in codes]})
    encoder = Encoder.fit(table, np.arange(8000))
    rows = encoder.encode(table)
    assert encoder.width == 2048
    assert isinstance(rows, ops.SparseRows) and len(rows.values) <= 3 * 9000
    assert (ops.dense_rows(rows)[:, :1024].sum(1) == 1).all()  # rare and unseen shops share a flag


def test_words_are_the_same_in_any_case_order_and_punctuation():
    x = encoded(["Red fox", "fox, RED!", "red red fox", "blue fox", None, "red hen"])
    assert (x[0] == x[1:3]).all() and (x[0] != x[3]).any()
    assert np.linalg.norm(x, axis=1) == pytest.approx([1, 1, 1, 1, 0, 1])


def test_every_way_to_encode_gives_the_same_rows(columns, monkeypatch):
    monkeypatch.setattr(layout, "_CHUNK_VALUES", 1)
    table = table_of(columns, memory=2**17)
    assert len(table.table.partitions) > 1
    encoder = Encoder.model_validate_json(Encoder.fit(table, ALL[::2]).model_dump_json())
    dense, some = encoder.encode(table, may_be_sparse=False), np.array([399, 7, 200, 7])
    assert encoder.is_sparse and dense.isfinite().all()
    assert torch.equal(ops.dense_rows(encoder.encode(table)), dense)
    assert torch.equal(encoder.encode_rows(table, some), dense[some])
    assert encoder.encode_rows(table, some[:0]).shape == (0, encoder.width)
    assert torch.equal(encoder.encode(NodeRange(table, range(90, 310)), may_be_sparse=False), dense[90:310])


def test_held_out_rows_do_not_shape_the_encoding(columns):
    ours, theirs = pa.table(columns), pa.table(mixed(seed=1))
    other = pa.concat_tables([ours[:200], theirs[200:]], promote_options="permissive")
    first, second = (table_of(dict(zip(t.column_names, t.columns, strict=True))) for t in (ours, other))
    assert Encoder.fit(first, ALL[:200]) == Encoder.fit(second, ALL[:200])


def test_another_table_may_have_empty_columns_but_not_other_types(columns):
    encoder = Encoder.fit(table_of(columns), ALL)
    empty = table_of({name: pa.nulls(3, pa.string()) for name in columns})
    assert encoder.encode(empty, may_be_sparse=False).isfinite().all()
    with pytest.raises(gm.InputError, match=r"reads 'number' as a number, but in .* it is string"):
        encoder.check(table_of(columns | {"number": ["red"] * N}))
    with pytest.raises(gm.InputError, match="a vector of 3 values"):
        encoder.encode(table_of(columns | {"vector": [[1.0, 2.0]] * N}))


def test_notes_stay_short_for_many_columns():
    flags = np.random.default_rng(0).random((300, N)) < 0.03
    table = table_of({f"w{number}": column for number, column in enumerate(flags)})
    encoder = Encoder.fit(table, ALL)
    assert encoder.notes() == ["boolean: w0, w1, w2, w3, w4, w5, w6, w7 and 292 more", "left out: id (id)"]
    assert (ops.dense_rows(encoder.encode(table)).numpy() == flags.T).all()


def natural(seed=0, shops=("north", "south", "east")):
    tables = communities(seed=seed)
    x = np.array(tables["nodes"]["features"].to_pylist())
    nodes = tables["nodes"].drop_columns("features")
    nodes = nodes.append_column("shop", pa.array(np.array(shops)[x[:, :3].argmax(1)]))
    return tables | {"nodes": nodes.append_column("spent", pa.array(np.exp(3 * x[:, 0])))}


def test_natural_columns_train_and_a_warm_start_survives_a_new_category():
    first = train(natural(), train={"epochs": 20}, release={"promote": True})
    assert first.metrics["test"]["accuracy"] > 0.85
    assert "node columns, category: shop (3 values)" in Workspace().run(first.run).log()
    later = with_column(natural(), "shop", ["a new shop"] * 9 + natural()["nodes"]["shop"].to_pylist()[9:])
    assert len(gm.load_model(first.model).predict(imported(later))) == 600
    second = train(later, train={"epochs": 1}, release={"warm_start": True})
    assert "Starting from model@1" in Workspace().run(second.run).log()
    assert gm.load_model(second.model).description.encoders == gm.load_model(first.model).description.encoders


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"categories": ["label"]}, "'label', which is no feature"),
        ({"ignore": ["lable"]}, "'lable', which is no column. Did you mean 'label'"),
    ],
)
def test_a_setting_that_names_no_column_is_refused(model, message):
    with pytest.raises(gm.InputError, match=message):
        train(communities(60), model=model)


def test_a_graphs_label_copied_to_its_nodes_stops_the_job_but_its_name_does_not():
    labels = np.random.default_rng(0).integers(2, size=200)
    tables = with_column(
        collection([nx.path_graph(5)] * 200, labels), "name", [f"g{i // 5}" for i in range(1000)]
    )
    with pytest.raises(gm.InputError, match="node column 'toxic' gives the label away"):
        train(with_column(tables, "toxic", labels.repeat(5)), task="graph_classification")


def test_a_loader_uses_columns_only_once_it_knows_the_label():
    tables = natural()
    tables["nodes"] = tables["nodes"].rename_columns({"label": "status"})
    graph = imported(with_column(tables, "copy", tables["nodes"]["status"]))
    with pytest.raises(gm.InputError, match="name the label in `task`"):
        _ = gm.Loader(graph, Neighbor()).num_features
    with pytest.raises(gm.InputError, match="'copy' gives the label away"):
        _ = gm.Loader(graph, Neighbor(), task={"label": "status"}).num_features
    assert gm.Loader(graph, Neighbor(), task={"label": "status"}, ignore=["copy"]).num_features == 4
