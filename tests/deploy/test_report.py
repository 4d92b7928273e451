import json
import struct
from pathlib import Path

import numpy as np
import pytest
from graphs import command, communities, job, train, with_column
from sklearn.metrics import confusion_matrix
from tensorboardX.proto.event_pb2 import Event

import graphmill as gm
from graphmill.deploy import training
from graphmill.deploy.report import report
from graphmill.deploy.runs import Run
from graphmill.deploy.workspace import Workspace


def test_the_page_holds_the_true_confusion_matrix_and_users_text_stays_text():
    tables = with_column(communities(), "label", ["<script>a</script>", "b", "c"] * 200)
    result = train(tables)
    path = json.loads(command("runs", "report", result.run, "--json").stdout)["report"]
    page = Path(path).read_text()
    assert "&lt;script&gt;a" in page
    assert not [text for text in ("<script", "http:", "https:", "src=") if text in page]

    is_test = np.array(tables["nodes"]["split"]) == "test"
    labels = [
        np.array(column)[is_test]
        for column in (tables["nodes"]["label"], gm.load_model("model").predict()[1])
    ]
    assert (
        Workspace().run(result.run).read().held_out_errors["confusion"] == confusion_matrix(*labels).tolist()
    )


@pytest.mark.parametrize("in_s3", [False, True])
def test_a_run_that_fails_keeps_its_epochs_and_their_tensorboard_file(in_s3, request, monkeypatch):
    home, fit = Workspace(request.getfixturevalue("s3") if in_s3 else None), training.fit
    outcomes, raise_if_told_to_end = [], Run.raise_if_told_to_end
    monkeypatch.setattr(
        Run, "raise_if_told_to_end", lambda run: raise_if_told_to_end(run) or run.save_log()
    )  # often
    monkeypatch.setattr(training, "fit", lambda *arguments: outcomes.append(fit(*arguments)) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        gm.train(job(communities(60)), workspace=home.path, progress=False)
    (record,), (file,) = home.records(), home.path.glob("runs/*/tensorboard/*tfevents*")
    assert record.epochs == [epoch.model_dump() for epoch in outcomes[0].position.finished]
    assert "<polyline" in report(home, record.run)

    content, losses = file.read_bytes(), {}
    while content:
        (size,) = struct.unpack("<Q", content[:8])
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        (losses[event.step],) = (
            each.simple_value for each in event.summary.value if each.tag == "train/loss"
        )
    assert losses == pytest.approx({epoch["epoch"]: epoch["loss"] for epoch in record.epochs})


def test_a_regression_shows_its_residuals():
    result = train(with_column(communities(), "label", np.arange(600) % 3 * 1.5), task="node_regression")
    residuals = np.array(Workspace().run(result.run).read().held_out_errors["residuals"])[:, 1]
    assert np.isclose(np.abs(residuals).mean(), result.metrics["test"]["mae"])
    assert report(Workspace(), result.run).count("<circle") == len(residuals)
