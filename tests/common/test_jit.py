import importlib
import sys
from pathlib import Path

HELPER = "from graphmill.common.jit import inline\n@inline\ndef base():\n    return {}\n"
KERNEL = """
from graphmill.common.jit import kernel
from jit_helper import base
from jit_numbers import STEP

@kernel
def total():
    return base() + STEP
"""


def test_machine_code_follows_the_source_and_not_its_path(monkeypatch):
    monkeypatch.setenv("GRAPHMILL_CACHE", "cache")

    def run(folder, base, step):
        sources = {"jit_helper": HELPER.format(base), "jit_numbers": f"STEP = {step}", "jit_kernel": KERNEL}
        Path(folder).mkdir()
        for name, text in sources.items():
            Path(folder, f"{name}.py").write_text(text)
        monkeypatch.syspath_prepend(Path(folder).absolute())
        total = importlib.import_module("jit_kernel").total
        found = total(), len(total.stats.cache_hits)
        for name in sources:
            del sys.modules[name]
        return found

    assert [run("a", 1, 10), run("b", 1, 10), run("c", 2, 10), run("d", 1, 20)] == [
        (11, 0),
        (11, 1),
        (12, 0),
        (21, 0),
    ]
