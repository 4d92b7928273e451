import json
import struct
from pathlib import Path

import numpy as np
from graphs import command, communities, train, with_column
from sklearn.metrics import confusion_matrix
from tensorboardX.proto.event_pb2 import Event

import graphmill as gm
from graphmill.deploy.report import report
from graphmill.deploy.workspace import Workspace


def test_the_page_holds_the_true_confusion_matrix_and_users_text_stays_text():
    tables = with_column(communities(), "label", ["<script>a</script>", "b", "c"] * 200)
    result = train(tables)
    path = json.loads(command("runs", "report", result.run, "--tensorboard", "board", "--json").stdout)[
        "report"
    ]
    page = Path(path).read_text()
    assert "&lt;script&gt;a" in page
    assert not [text for text in ("<script", "http:", "https:", "src=") if text in page]

    is_test = np.array(tables["nodes"]["split"]) == "test"
    labels = [
        np.array(column)[is_test]
        for column in (tables["nodes"]["label"], gm.load_model("model").predict()[1])
    ]
    assert Workspace().run(result.run).read().errors["confusion"] == confusion_matrix(*labels).tolist()

    (file,) = Path("board").iterdir()
    content, losses = file.read_bytes(), []
    while content:
        (size,) = struct.unpack("<Q", content[:8])
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        losses += [value.simple_value for value in event.summary.value if value.tag == "train/loss"]
    assert np.allclose(losses, [epoch["loss"] for epoch in result.epochs])


def test_a_regression_shows_its_residuals():
    result = train(with_column(communities(), "label", np.arange(600) % 3 * 1.5), task="node_regression")
    residuals = np.array(Workspace().run(result.run).read().errors["residuals"])[:, 1]
    assert np.isclose(np.abs(residuals).mean(), result.metrics["test"]["mae"])
    assert report(Workspace(), result.run).count("<circle") == len(residuals)
