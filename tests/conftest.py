import os
import shutil
from pathlib import Path

import pytest
import torch

# Set before graphmill is imported. Compiled kernels last between runs, and the user's cache is left alone.
os.environ["GRAPHMILL_CACHE"] = str(Path(__file__).parents[1] / "build" / "test-cache")
os.environ["TRITON_CACHE_DIR"] = str(Path(os.environ["GRAPHMILL_CACHE"], "triton"))

HAS_GPU = torch.cuda.is_available()
os.environ["TRITON_INTERPRET"] = "0" if HAS_GPU else "1"


def pytest_sessionstart():
    if "PYTEST_XDIST_WORKER" not in os.environ:
        shutil.rmtree(Path(os.environ["GRAPHMILL_CACHE"], "graphs"), ignore_errors=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share a process, and so do all of deploy's, so that one Ray runs at a time."""
    for item in items:
        group = "deploy" if item.path.parent.name == "deploy" else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Run each test in its own folder, which therefore holds its workspace."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GRAPHMILL_WORKSPACE", raising=False)


@pytest.fixture(autouse=True)
def cpu_unless_marked(request, monkeypatch):
    """Keep other tests, and the commands that they start, off a GPU."""
    if not request.node.get_closest_marker("triton"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        monkeypatch.setattr("graphmill.common.devices.gpu_count", lambda: 0)


@pytest.fixture
def gpu(monkeypatch):
    """Give the test one GPU: a real one if there is one, else a simulation."""
    pytest.importorskip("triton")
    from graphmill.trainer.gpu import runtime

    monkeypatch.setattr("graphmill.common.devices.gpu_count", lambda: 1)
    if HAS_GPU:
        yield runtime.Gpu()
        return
    from simulated_gpu import DeviceRules, SimulatedGpu, is_on_gpu, speed_up_interpreter

    speed_up_interpreter(monkeypatch)
    monkeypatch.setattr(runtime, "Gpu", SimulatedGpu)
    monkeypatch.setattr("graphmill.trainer.ops.backend.is_on_gpu", is_on_gpu)
    with DeviceRules():
        yield SimulatedGpu()


@pytest.fixture
def dgl():
    import graphmill as gm

    return gm.import_dgl()


@pytest.fixture
def public_graph():
    """Return the `data` section of a public graph, by name."""
    if "GRAPHMILL_REFERENCE" not in os.environ:
        pytest.skip("GRAPHMILL_REFERENCE is not set")
    folder = Path(os.environ["GRAPHMILL_REFERENCE"], "data")
    return lambda name: {table: str(folder / name / f"{table}.parquet") for table in ("nodes", "edges")}


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """moto, or MinIO if GRAPHMILL_TEST_MINIO names its program."""
    from benchmarks.testbed import S3Server

    with S3Server(tmp_path_factory.mktemp("s3"), os.environ.get("GRAPHMILL_TEST_MINIO")) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch, tmp_path):
    """Point this process and its commands at the server, and return the URL of an empty prefix."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return f"s3://graphs/{tmp_path.name}"


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    """Be a machine that has fetched and derived nothing yet."""
    (tmp_path / "cache").mkdir()
    (kernels := Path(os.environ["GRAPHMILL_CACHE"], "kernels")).mkdir(parents=True, exist_ok=True)
    (tmp_path / "cache" / "kernels").symlink_to(kernels)
    monkeypatch.setenv("GRAPHMILL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "graphs"
