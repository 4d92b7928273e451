import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.triton
@pytest.mark.parametrize(("architecture", "precision"), [("80", "float32"), ("90", "bfloat16")])
def test_every_kernel_compiles_and_the_step_reads_nothing_back(architecture, precision):
    pytest.importorskip("triton")
    sources = "".join(path.read_text() for path in Path(__file__).parents[2].glob("[st]*/**/cuda/*.py"))
    kernels = set(re.findall(r"\blaunch\(\s*(_\w+)", sources))
    script = [sys.executable, Path(__file__).with_name("compile_step.py"), architecture, precision]
    done = subprocess.run(script, env=os.environ | {"TRITON_INTERPRET": "0"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "FP_FUSION" not in done.stderr  # a warning that every user would see
    assert set(done.stdout.split()) == kernels
    assert len(kernels) >= 11


def test_the_cpu_path_imports_no_gpu_code():
    program = (
        "import sys, graphs, graphmill as gm\n"
        "result = graphs.train(graphs.communities(), train={'epochs': 1})\n"
        "gm.load_model(result.model).predict()\n"
        "print([name for name in sys.modules if name.startswith('graphmill') and 'cuda' in name])"
    )
    paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
