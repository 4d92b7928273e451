"""Results as Markdown. They are plain data, in the form that is saved as JSON:

cases[name]["ours"][row title] and cases[name]["peers"][peer][allocator] each hold either
{"seconds": ..., "private_gb": ...} or {"error": ...}.
"""

from typing import Any

from benchmarks.cases import CASES, Case
from benchmarks.peer import ALLOCATORS

Result = dict[str, Any]
PeerResults = dict[str, dict[str, Result]]


def markdown(results: dict[str, Any]) -> str:
    peers = sorted({peer for case in results["cases"].values() for peer in case["peers"]})
    header = ["Work", "graphmill", *peers, "Ratio to the fastest", "Target", "Result"]
    table = [header, ["---", *["--:"] * (len(peers) + 2), "---", "---"]]
    for name, measured in results["cases"].items():
        for title, ours in measured["ours"].items():
            if CASES[name].versus:
                cells = _cells_versus(CASES[name].versus.get(title), ours, measured["ours"], len(peers))
            else:
                cells = _cells(CASES[name], ours, measured["peers"], peers)
            table.append([title, *cells])

    machine, graph = results["machine"], results["graph"]
    notes = [
        "Pairs read: as installed / with a tuned allocator. GB is peak private memory (RssAnon).",
        f"Graph: {graph['nodes']:,} nodes, {graph['edges']:,} undirected edges.",
        f"Machine: {machine['cpu']}, {machine['cores']} cores, {machine['memory_gb']:.0f} GB.",
        *(", ".join(map(" ".join, libraries.items())) + "." for libraries in results["versions"].values()),
    ]
    return "\n".join([*(f"| {' | '.join(row)} |" for row in table), "", *(f"- {note}" for note in notes)])


def describe(result: Result, memory: bool) -> str:
    if "error" in result:
        return "failed"
    seconds = result["seconds"]
    time = f"{seconds:.1f} s" if seconds >= 10 else f"{seconds * 1e3:,.{1 if seconds < 0.1 else 0}f} ms"
    return f"{time}, {result['private_gb']:.1f} GB" if memory else time


def _cells(case: Case, ours: Result, peers: PeerResults, columns: list[str]) -> list[str]:
    memory = case.private_gb is not None
    ratios = {allocator: _ratio(ours, peers, allocator) for allocator in ALLOCATORS}
    return [
        describe(ours, memory),
        *(" / ".join(describe(run, memory) for run in peers.get(peer, {}).values()) for peer in columns),
        " / ".join("n/a" if ratio is None else f"{ratio:.2f}×" for ratio in ratios.values()),
        " / ".join(f"≥ {least:g}×" for least in case.speedup.values())
        + (f", ≤ {case.private_gb:g} GB" if memory else ""),
        _verdict(case, ours, ratios),
    ]


def _cells_versus(
    target: tuple[str, float] | None, ours: Result, rows: dict[str, Result], gaps: int
) -> list[str]:
    cells = [describe(ours, memory=False), *[""] * gaps]
    if traffic := ours.get("traffic"):
        cells[0] += f", {traffic['remote_share']:.0%} remote rows, {traffic['bytes_per_step'] / 1e6:.0f} MB"
    if not target or "error" in ours | rows[target[0]]:
        return [*cells, "", "", ""]
    ratio = rows[target[0]]["seconds"] / ours["seconds"]
    verdict = "met" if ratio >= target[1] else "**missed**"
    return [*cells, f"{ratio:.2f}×", f"≥ {target[1]:g}× “{target[0]}”", verdict]


def _ratio(ours: Result, peers: PeerResults, allocator: str) -> float | None:
    """None unless every peer finished, since one that failed might have been the fastest."""
    theirs = [runs[allocator] for runs in peers.values()]
    if not theirs or any("error" in result for result in [ours, *theirs]):
        return None
    return min(result["seconds"] for result in theirs) / ours["seconds"]


def _verdict(case: Case, ours: Result, ratios: dict[str, float | None]) -> str:
    met = []
    for allocator, least in case.speedup.items():
        if (ratio := ratios[allocator]) is None:
            return "not judged"
        met.append(ratio >= least)
    if case.private_gb is not None:
        met.append(ours["private_gb"] <= case.private_gb)
    return "met" if all(met) else "**missed**"
