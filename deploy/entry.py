"""What a submitted job runs on the cluster: a look for some paths, or a run from the workspace."""

import glob
import json
import os
import sys
from pathlib import Path
from typing import Any

from graphmill.common.errors import GraphmillError, out_of_sight
from graphmill.common.signals import exit_on_signals


def main() -> None:
    try:
        with exit_on_signals():
            _carry_out(json.loads(bytes.fromhex(os.environ["GRAPHMILL_TASK"])))
    except GraphmillError as error:
        sys.exit(f"error: {error}")


def _carry_out(task: dict[str, Any]) -> None:
    for path in task.get("paths", ()):
        if not (Path(path).exists() or glob.glob(path, recursive=True)):  # noqa: PTH207
            raise out_of_sight(Path(path).parent if Path(path).name.startswith(".seen-") else path)
    if "run" in task:
        from graphmill.deploy.training import resume
        from graphmill.deploy.workspace import Workspace

        resources = Workspace(task["workspace"]).run(task["run"]).read().job.get("resources", {})
        address = "null" if resources.get("workers") == 1 else "auto"
        resume(task["run"], [f"resources.address={address}"], workspace=task["workspace"])


if __name__ == "__main__":
    main()
