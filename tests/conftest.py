import os
import shutil
from pathlib import Path

import pytest

# Set before graphmill is imported. Compiled kernels last between runs, and the user's cache is left alone.
os.environ["GRAPHMILL_CACHE"] = str(Path(__file__).parents[1] / "build" / "test-cache")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Run each test in its own folder, which therefore holds its workspace."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GRAPHMILL_WORKSPACE", raising=False)


@pytest.fixture(scope="session", autouse=True)
def no_old_working_copies():
    shutil.rmtree(Path(os.environ["GRAPHMILL_CACHE"], "graphs"), ignore_errors=True)


@pytest.fixture
def public_graph():
    """Return the `data` section of a public graph, by name."""
    if "GRAPHMILL_REFERENCE" not in os.environ:
        pytest.skip("GRAPHMILL_REFERENCE is not set")
    folder = Path(os.environ["GRAPHMILL_REFERENCE"], "data")
    return lambda name: {table: str(folder / name / f"{table}.parquet") for table in ("nodes", "edges")}
