"""A run as one HTML page that loads nothing else."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import yaml

from graphmill.common.files import Place, locate, write_text
from graphmill.deploy.runs import Record
from graphmill.deploy.workspace import Workspace

_WIDTH, _HEIGHT, _MARGIN = 440, 240, 48
_COLOURS = ["#2563eb", "#d97706"]
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2937; max-width: 60rem; margin: 2rem auto }
h2 { font-size: 1.1rem; margin-top: 2rem } figure { display: inline-block; margin: 0 1rem 0 0 }
table { border-collapse: collapse; display: block; overflow-x: auto } svg { max-width: 100%; font-size: 11px }
th, td { padding: .2rem .7rem; text-align: left; border-bottom: 1px solid #e5e7eb }
pre { background: #f3f4f6; padding: 1rem; overflow-x: auto }
"""


def write_report(home: Workspace, name: str, out: str | None) -> Place:
    page = report(home, name)
    write_text(path := locate(out or f"{name}.html"), page)
    return path


def report(home: Workspace, name: str) -> str:
    record = home.run(name).read()
    job = yaml.safe_dump(record.job, sort_keys=False, allow_unicode=True, default_flow_style=None)
    sections = {
        "Scores": _scores(record),
        "Curves": _curves(record),
        "Errors on the held-out rows": _errors(record.errors),
        "Where the time went": _times(record),
        "Lineage": _lineage(home, record),
        "Job": f"<pre>{escape(job)}</pre>",
    }
    title = escape(f"{record.name}{f'@{record.version}' if record.version else ''}")
    outcome = record.error or (
        record.verdict and f"{'Promoted' if record.promoted else 'Not promoted'}: {record.verdict}"
    )
    summary = f"Run {record.run}, {record.status}. {outcome or ''}"
    body = "".join(f"<h2>{heading}</h2>{content}\n" for heading, content in sections.items() if content)
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>'
        f"<style>{_STYLE}</style>\n"
        f"<h1>{title}</h1><p>{escape(summary)}</p>\n{body}</html>"
    )


def _scores(record: Record) -> str:
    names = list(dict.fromkeys(name for scores in record.metrics.values() for name in scores))
    rows = [[split, *(scores.get(name, "") for name in names)] for split, scores in record.metrics.items()]
    return _table(["", *names], rows) if rows else ""


def _curves(record: Record) -> str:
    if not (epochs := record.epochs):
        return ""
    validation = {
        name: [(epoch["epoch"], epoch["val"][name]) for epoch in epochs] for name in epochs[0]["val"]
    }
    losses = {"train": [(epoch["epoch"], epoch["loss"]) for epoch in epochs]}
    losses |= {"val": validation.pop("loss")} if validation else {}
    charts = {"loss": losses} | {name: {"val": points} for name, points in validation.items()}
    return "".join(_chart(f"{name} by epoch", lines) for name, lines in charts.items())


def _errors(errors: dict[str, Any]) -> str:
    if "residuals" in errors:
        return _chart("prediction less label, by label", {"rows": errors["residuals"]}, joined=False)
    if "confusion" not in errors:
        return ""
    rows = []
    for name, counts in zip(errors["classes"], errors["confusion"], strict=True):
        shades = [
            f' style="background: rgb(37 99 235 / {0.6 * count / max(1, sum(counts)):.2f})"'
            for count in counts
        ]
        cells = "".join(f"<td{shade}>{count:,}</td>" for shade, count in zip(shades, counts, strict=True))
        rows.append(f"<tr><th>{escape(name)}</th>{cells}</tr>")
    header = "".join(f"<th>{escape(name)}</th>" for name in ["label ↓ prediction →", *errors["classes"]])
    return f"<table><tr>{header}</tr>{''.join(rows)}</table>"


def _times(record: Record) -> str:
    seconds = dict(record.seconds)
    if "training" in seconds:
        steps = sum(epoch["train_seconds"] for epoch in record.epochs)
        rest = max(0, seconds.pop("training") - steps)
        seconds |= {"steps": steps, "start-up, evaluation and checkpoints": rest}
    rows = [
        [phase, f"{value:,.1f}", f"{value / sum(seconds.values()):.0%}"] for phase, value in seconds.items()
    ]
    return _table(["", "seconds", "share"], rows) if rows else ""


def _lineage(home: Workspace, record: Record) -> str:
    rows: list[list[Any]] = [
        ["graph", record.graph and f"{record.graph}@{record.graph_version}"],
        ["started from", record.started_from and f"{record.name}@{record.started_from}"],
        ["libraries", ", ".join(f"{name} {number}" for name, number in record.libraries.items())],
    ]
    for change in home.registry.of(record.name).changes():
        rows.append(
            [f"{change.at:%Y-%m-%d %H:%M} UTC", f"{change.action}: version {change.version}; {change.reason}"]
        )
    return _table([], [row for row in rows if row[1]])


def _table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        texts = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
        return f"<tr>{''.join(f'<{tag}>{escape(text)}</{tag}>' for text in texts)}</tr>"

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"


def _chart(title: str, lines: Mapping[str, Sequence[Sequence[float]]], joined: bool = True) -> str:
    xs, ys = zip(*(point for points in lines.values() for point in points), strict=True)
    left, right, top, bottom = _MARGIN, _WIDTH - 10, 24, _HEIGHT - 24

    def place(x: float, y: float) -> tuple[float, float]:
        across, up = (
            (value - low) / (high - low or 1) for value, (low, high) in zip((x, y), spans, strict=True)
        )
        return round(left + across * (right - left), 1), round(bottom - up * (bottom - top), 1)

    spans = (min(xs), max(xs)), (min(ys), max(ys))
    parts = [f'<path d="M{left} {top}V{bottom}H{right}" fill="none" stroke="#9ca3af"/>']
    for x, y, anchor, value in [
        (left - 5, top + 4, "end", max(ys)),
        (left - 5, bottom, "end", min(ys)),
        (left, bottom + 15, "start", min(xs)),
        (right, bottom + 15, "end", max(xs)),
    ]:
        parts.append(f'<text x="{x}" y="{y}" text-anchor="{anchor}">{value:.4g}</text>')
    for number, ((name, points), colour) in enumerate(zip(lines.items(), _COLOURS, strict=False)):
        placed = [place(*point) for point in points]
        if joined and len(placed) > 1:
            path = " ".join(f"{x},{y}" for x, y in placed)
            parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.5"/>')
        else:
            parts += [f'<circle cx="{x}" cy="{y}" r="2" fill="{colour}" opacity=".6"/>' for x, y in placed]
        parts.append(
            f'<text x="{right - 45 * number}" y="14" text-anchor="end" fill="{colour}">{name}</text>'
        )
    parts.append(f'<text x="{left}" y="14" font-weight="bold">{escape(title)}</text>')
    size = f'viewBox="0 0 {_WIDTH} {_HEIGHT}" width="{_WIDTH}"'
    return f'<figure><svg {size} role="img" aria-label="{escape(title)}">{"".join(parts)}</svg></figure>'
