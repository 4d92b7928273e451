"""graphmill's side through the command line, with each command as a whole process."""

import sys
from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks.process import Measurement, run
from benchmarks.testbed import RayCluster
from benchmarks.width import jobs, works


def time_commands(
    tables: Path, folder: Path, env: dict[str, str], rows: list[str]
) -> Iterator[tuple[str, Measurement]]:
    graph, data, more = folder / "graph", jobs.data(tables), works.table(tables, "more")
    job = jobs.job(works.on(tables)["sage"], 0, works.COMMAND_STEPS)
    for name, source in {"on_graph": {"graph": str(graph)}, "on_tables": {"data": data}}.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(job | source))
    on_graph, on_tables = folder / "on_graph.yaml", folder / "on_tables.yaml"
    env = env | {"GRAPHMILL_WORKSPACE": str(folder / "workspace")}

    def graphmill(*arguments: object, **more_env: str) -> Measurement:
        return run([Path(sys.executable).with_name("graphmill"), *arguments, "--json"], env | more_env)[0]

    def tick() -> Measurement:
        workspace = ["--workspace", folder / "scheduled"]
        predictions = f"release.predictions={folder / 'tick.parquet'}"
        graphmill("schedule", "add", on_tables, predictions, "--cron", "0 3 * * *", *workspace)
        return graphmill("schedule", "trigger", "width", *workspace)

    def submit() -> Measurement:
        with RayCluster({}, jobs_api=True, num_cpus=2) as cluster:
            return graphmill(
                "submit", on_graph, "--address", cluster.jobs_url, "--wait", **cluster.environment
            )

    commands = {
        "import": lambda: graphmill("import", on_tables, "--out", graph),
        "info": lambda: graphmill("info", graph),
        "train": lambda: graphmill("train", on_graph),
        "predict": lambda: graphmill("predict", "width", "--out", folder / "predictions.parquet"),
        "embed": lambda: graphmill("embed", "width", "--out", folder / "embeddings.parquet"),
        "submit": submit,
        "tick": tick,
        "append": more and (lambda: graphmill("append", graph, "--edges", more)),
    }
    for row, command in commands.items():
        if row in rows and command:
            yield row, command()
