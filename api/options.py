"""The options that several commands share, and how commands print."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]
WorkspacePath = Annotated[
    str | None,
    Option(
        "--workspace",
        help="A folder or s3:// URL. Default: $GRAPHMILL_WORKSPACE, else ./graphmill-workspace.",
    ),
]
JobFile = Annotated[Path, Argument(help="A YAML job file.")]
Overrides = Annotated[list[str] | None, Argument(help="Settings such as train.lr=0.01.")]


def listed(option: str | None) -> list[str] | None:
    return [name.strip() for name in option.split(",")] if option else None


def show(document: dict[str, Any], as_json: bool) -> None:
    import yaml

    if as_json:
        print(json.dumps(document))
        return
    brief = {key: value for key, value in document.items() if key not in ("epochs", "errors")}
    rounded = json.loads(json.dumps(brief), parse_float=lambda text: float(f"{float(text):.4g}"))
    print(
        yaml.safe_dump(rounded, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120),
        end="",
    )


def show_list(rows: list[dict[str, Any]], lines: list[str], as_json: bool) -> None:
    print(json.dumps(rows) if as_json else "\n".join(lines))
