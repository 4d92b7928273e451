"""The peers' environments. Each is tied to an older torch, so none can share ours."""

import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.process import Failed, run


@dataclass(frozen=True)
class Environment:
    name: str
    libraries: tuple[str, ...]  # reported with the results; the environment is complete once it has them all
    conda: str
    pip: tuple[str, ...] = ()  # the arguments of each `pip install`

    def python(self, work: Path) -> Path:
        return work / "peers" / self.name / "bin" / "python"

    def variables(self, work: Path) -> dict[str, str]:
        return {
            "LD_LIBRARY_PATH": str(
                work / "peers" / self.name / "lib"
            ),  # pyarrow would load an older libstdc++
            "DGLBACKEND": "pytorch",
            # GraphStorm imports boto3 and transformers, and neither may use the network.
            "AWS_EC2_METADATA_DISABLED": "true",
            "HF_HUB_OFFLINE": "1",
            "PEER": self.name,
        }

    def prepare(self, work: Path) -> dict[str, str]:
        """Create the environment unless it is there, and return the versions of its libraries."""
        python = self.python(work)
        try:
            return versions(python, self.libraries)
        except Failed:
            self._create(python)
            return versions(python, self.libraries)

    def _create(self, python: Path) -> None:
        if not shutil.which("micromamba"):
            sys.exit("The peers are installed with micromamba. Put it on the PATH, or pass --no-peers.")
        create = ["micromamba", "create", "--yes", "--override-channels", "--channel", "conda-forge"]
        subprocess.run(
            [*create, "--prefix", python.parent.parent, *self.conda.split()], check=True, stdout=sys.stderr
        )
        for arguments in self.pip:
            subprocess.run(
                [python, "-m", "pip", "install", *arguments.split()], check=True, stdout=sys.stderr
            )


def versions(python: Path, libraries: Sequence[str]) -> dict[str, str]:
    script = "import importlib.metadata as m, json, sys; print(json.dumps([*map(m.version, sys.argv[1:])]))"
    _, output = run([python, "-c", script, *libraries], {})
    return dict(zip(libraries, json.loads(output), strict=True))


DGL = Environment(
    "dgl",
    libraries=("dgl", "graphstorm", "torch"),
    conda="python=3.11 pip dgl=2.3.0=py311* pytorch=*=cpu_mkl* pandas pydantic pyyaml",
    pip=(
        "numpy<2 transformers==4.40.2 h5py pyarrow<21 scikit-learn boto3",  # newer pyarrow needs NumPy 2
        # GraphStorm's own pins would replace torch, and the torchdata that GraphBolt needs.
        "--no-deps torchdata==0.7.1 graphstorm==0.5.1",
    ),
)
PYG = Environment(
    "pyg",
    libraries=("torch_geometric", "pyg_lib", "torch_sparse", "torch", "pyarrow"),
    conda="python=3.11 pip pytorch_geometric=2.7 pyg-lib pytorch_sparse pytorch_scatter pytorch=*=cpu_mkl*",
    pip=("pyarrow",),
)
