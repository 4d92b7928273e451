"""What commands print: JSON for programs, or a brief form for people."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphmill.deploy.client import Submission

Row = dict[str, Any]

_ONLY_IN_JSON = "epochs", "held_out_errors", "format"


def show(document: Row, as_json: bool) -> None:
    print(_json(document) if as_json else _brief(document))


def show_rows(rows: list[Row], line: Callable[[Row], str], as_json: bool) -> None:
    for text in [_json(rows)] if as_json else map(line, rows):
        print(text)


def show_log_and_result(submission: "Submission", as_json: bool) -> None:
    for line in submission.follow():
        print(line, file=sys.stderr)
    show(asdict(submission.wait()), as_json)


def _json(document: Row | list[Row]) -> str:
    """JSON has no infinity or NaN, so such a score is text, as in stored files."""
    return json.dumps(json.loads(json.dumps(document), parse_constant=str))


def _brief(document: Row) -> str:
    """Return YAML with a line for each key, and four digits of each fraction."""
    import yaml

    kept = {key: value for key, value in document.items() if key not in _ONLY_IN_JSON}
    rounded = json.loads(json.dumps(kept), parse_float=lambda text: float(f"{float(text):.4g}"))
    text = yaml.safe_dump(rounded, default_flow_style=None, sort_keys=False)
    tree: Any = yaml.compose(text, yaml.SafeLoader)
    tree.flow_style = False  # or a document with nothing nested would be one long line
    return yaml.serialize(tree, allow_unicode=True, width=120).rstrip()
