"""A run as one HTML page that loads nothing else."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import yaml

from graphmill.common.files import Place, locate, write_text
from graphmill.deploy.runs import Record
from graphmill.deploy.workspace import Workspace

_WIDTH, _HEIGHT, _MARGIN = 440, 240, 64
_COLOURS = {"train": "#d97706", "val": "#2563eb", "rows": "#2563eb"}
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2937; max-width: 60rem; margin: auto }
html { padding: 1rem }
h2 { font-size: 1.1rem; margin-top: 2rem } figure { display: inline-block; margin: 0 1rem 1rem 0 }
table { border-collapse: collapse; display: block; overflow-x: auto } svg { max-width: 100%; font-size: 11px }
th, td { padding: .2rem .7rem; text-align: left; border-bottom: 1px solid #e5e7eb; vertical-align: top }
td:first-child { white-space: nowrap } pre { background: #f3f4f6; padding: 1rem; overflow-x: auto }
.confusion { font-size: 13px } .confusion td { text-align: right; padding: .2rem .4rem }
.confusion thead th { vertical-align: bottom; text-align: center; padding: .2rem }
.confusion span { writing-mode: vertical-rl; transform: scale(-1) }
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
        "Errors on the held-out rows": _errors(record.held_out_errors),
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
        name: [(epoch["epoch"], epoch["val"][name]) for epoch in epochs if name in epoch["val"]]
        for name in epochs[0]["val"]
        if name != "negatives"  # a setting of the ranking metrics
    }
    losses = {"train": [(epoch["epoch"], epoch["loss"]) for epoch in epochs]}
    losses |= {"val": validation.pop("loss")} if validation else {}
    charts = {"loss": losses} | {name: {"val": points} for name, points in validation.items()}
    return "".join(_chart(f"{name} by epoch", lines, record.best_epoch) for name, lines in charts.items())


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
    header = "".join(f"<th><span>{escape(name)}</span></th>" for name in errors["classes"])
    return (
        f'<table class="confusion"><thead><tr><th>label ↓ prediction →</th>{header}</tr></thead>'
        f"{''.join(rows)}</table>"
    )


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
        texts = (_number(cell) if isinstance(cell, float) else str(cell) for cell in cells)
        return f"<tr>{''.join(f'<{tag}>{escape(text)}</{tag}>' for text in texts)}</tr>"

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def _ticks(values: Sequence[float], least_step: float = 0) -> list[float]:
    """Return a few round numbers, from one at or below all the values to one at or above them."""
    rough = max((max(values) - min(values)) / 5, least_step) or 1
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough)
    first, last = math.floor(min(values) / step), math.ceil(max(values) / step)
    return [step * number for number in range(first, max(last, first + 1) + 1)]


def _chart(
    title: str, lines: Mapping[str, Sequence[Sequence[float]]], best: int | None = None, joined: bool = True
) -> str:
    xs, ys = zip(*(point for points in lines.values() for point in points), strict=True)
    across, up = _ticks(xs, least_step=int(joined)), _ticks(ys)
    left, right, top, bottom = _MARGIN, _WIDTH - 30, 26, _HEIGHT - 24

    def x_of(value: float) -> float:
        return round(left + (right - left) * (value - across[0]) / (across[-1] - across[0]), 1)

    def y_of(value: float) -> float:
        return round(bottom - (bottom - top) * (value - up[0]) / (up[-1] - up[0]), 1)

    def text(x: float, y: float, anchor: str, words: str, colour: str = "#4b5563") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    parts = [f'<text x="{left}" y="14" font-weight="bold">{escape(title)}</text>']
    for tick in up:
        parts.append(f'<path d="M{left} {y_of(tick)}H{right}" stroke="{"#e5e7eb" if tick else "#9ca3af"}"/>')
        parts.append(text(left - 5, y_of(tick) + 4, "end", _number(tick)))
    parts += [text(x_of(tick), bottom + 16, "middle", _number(tick)) for tick in across]
    if best:
        parts.append(f'<path d="M{x_of(best)} {top}V{bottom}" stroke="#9ca3af" stroke-dasharray="3"/>')
        parts.append(text(x_of(best) - 3, bottom - 4, "end", "kept"))
    for number, (name, points) in enumerate(lines.items()):
        placed, colour = [(x_of(x), y_of(y)) for x, y in points], _COLOURS[name]
        if joined and len(placed) > 1:
            path = " ".join(f"{x},{y}" for x, y in placed)
            parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.5"/>')
        else:
            parts += [f'<circle cx="{x}" cy="{y}" r="2" fill="{colour}" opacity=".6"/>' for x, y in placed]
        parts.append(text(right - 45 * number, 14, "end", name, colour))
    size = f'viewBox="0 0 {_WIDTH} {_HEIGHT}" width="{_WIDTH}"'
    return f'<figure><svg {size} role="img" aria-label="{escape(title)}">{"".join(parts)}</svg></figure>'
