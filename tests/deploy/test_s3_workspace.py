import json
import signal
import subprocess
import time
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from graphs import COMMAND, command, communities, weights, write_job

import graphmill as gm
from graphmill.common.files import locate, write_text
from graphmill.deploy import lease
from graphmill.deploy.lease import Lease, Taken
from graphmill.deploy.workspace import Workspace


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_run_ended_mid_epoch_shows_it_and_resumes_to_the_same_weights(s3, ending):
    settings = "sampler: {batch_size: 2}\nmodel: {hidden: 8}\ntrain: {epochs: 1, checkpoint_seconds: 0}"
    job, home = write_job(communities(), settings), Workspace(s3)
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a job in the background ignores it
    arguments = [*COMMAND, "train", job, "--workspace", s3]
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL, preexec_fn=heed) as driver:
        while driver.poll() is None and not home.path.glob("runs/*/checkpoint.safetensors"):
            time.sleep(0.02)
        driver.send_signal(signal.SIGSTOP)
        (record,) = home.records()
        assert record.status == "running"
        with pytest.raises(gm.InputError, match="still running"):
            gm.resume(record.run, workspace=s3)
        driver.send_signal(ending)
        driver.send_signal(signal.SIGCONT)
    assert [record.status for record in home.records()] == ["interrupted"]

    with pytest.raises(gm.InputError, match=r"Only resources\.\* may change"):
        gm.resume(record.run, ["train.lr=1"], workspace=s3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("graphmill.trainer.checkpoint.State.save", lambda *arguments: None)  # for speed
        resumed, unbroken = gm.resume(record.run, workspace=s3, progress=False), gm.train(job, progress=False)
    torch.testing.assert_close(weights(resumed), weights(unbroken), atol=0, rtol=0)
    assert resumed.model == f"{s3}/runs/{record.run}/model"


def test_predictions_go_from_s3_to_s3(s3):
    result = gm.train(write_job(communities(), "train: {epochs: 2}"), workspace=s3, progress=False)
    done = command("predict", "job", "--workspace", s3, "--out", f"{s3}/out.parquet", "--json")
    assert json.loads(done.stdout)["rows"] == 600
    table = pq.read_table(pa.BufferReader(locate(f"{s3}/out.parquet").read_bytes()))
    assert table.equals(gm.load_model(result.model).predict())
    assert not Path("graphmill-workspace").exists()


def test_another_machines_lease_holds_until_it_falls_silent(s3, monkeypatch):
    folder = locate(s3)
    write_text(folder / "claims/00000001", "made elsewhere")
    assert Lease(folder).is_held()
    with pytest.raises(Taken), Lease(folder).held():
        pass
    monkeypatch.setattr(lease, "SECONDS_TO_LAPSE", -60)
    assert not Lease(folder).is_held()


def test_a_holder_learns_that_it_was_replaced(s3, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS_TO_LAPSE", 0.5)
    mine = Lease(locate(s3))
    with mine.held():
        mine.require()
        write_text(locate(s3) / "claims/00000002", "made elsewhere")
        deadline = time.monotonic() + 30
        while not mine.is_lost and time.monotonic() < deadline:
            time.sleep(0.02)
        with pytest.raises(gm.GraphmillError, match="took over"):
            mine.require()


def test_a_damaged_checkpoint_is_refused(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("graphmill.deploy.training._bundle", lambda *arguments: 1 / 0)
        gm.train(write_job(communities(), "train: {epochs: 1, checkpoint_seconds: 0}"), progress=False)
    (path,) = Path().rglob("checkpoint.safetensors")
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)
    with pytest.raises(gm.InputError, match=r"checkpoint .* is damaged"):
        gm.resume(path.parent.name, progress=False)
