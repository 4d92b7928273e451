"""The code that travels with a submitted job: graphmill's, and that of a user's own model."""

import io
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path

from graphmill.common.errors import InputError
from graphmill.trainer.models import Architecture, Own

_MAX_BYTES = 50 * 2**20  # Ray takes 100 MiB


def pack(model: Architecture) -> bytes:
    """Return a zip file that is the same for the same code. It holds only Python, and so no data."""
    files = dict(_sources(Path(model.path), "")) if isinstance(model, Own) and model.path else {}
    files |= dict(_sources(Path(__file__).parents[1], "graphmill"))
    if sum(path.stat().st_size for path in files.values()) > _MAX_BYTES:
        raise InputError("model.path holds over 50 MiB of Python. Name a folder with only the model's code.")
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, path in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(name), path.read_bytes(), zipfile.ZIP_DEFLATED)
    return content.getvalue()


def _sources(root: Path, prefix: str) -> Iterator[tuple[str, Path]]:
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [
            name
            for name in subfolders
            if name.isidentifier() and not Path(folder, name, "pyvenv.cfg").exists()
        ]
        for path in (Path(folder, name) for name in names if name.endswith(".py")):
            yield Path(prefix, path.relative_to(root)).as_posix(), path
