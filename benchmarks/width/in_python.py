"""graphmill's side through Python, in one process: each command's twin, and the step of each work."""

import shutil
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import graphmill as gm
from benchmarks.width import jobs, works
from benchmarks.width.timing import arguments, record, seconds_of, step_seconds, warm_up
from graphmill.common.files import cache_folder
from graphmill.trainer.loop import fit
from graphmill.trainer.problem import Problem
from graphmill.trainer.team import Team

_ENDLESS = 10**6  # steps


class Twins:
    def __init__(self, tables: Path, folder: Path) -> None:
        self.tables, self.folder = tables, folder
        self.works = works.on(self.tables)
        self.path, self.workspace = self.folder / "graph", self.folder / "workspace"

    def commands(self) -> dict[str, Callable[[], object]]:
        return {
            "import": lambda: self.graph,
            "info": lambda: gm.open_graph(self.path).info(),
            "train": self.train,
            "predict": lambda: self.write("predict"),
            "embed": lambda: self.write("embed"),
            "tick": self.tick,
            "append": self.append,
        }

    @cached_property
    def graph(self) -> "gm.Graph":
        return gm.import_graph(jobs.data(self.tables), self.path)

    @cached_property
    def rated_graph(self) -> "gm.Graph":
        return gm.import_graph(jobs.data(self.tables, "rated"), self.folder / "rated")

    def train(self) -> None:
        job = jobs.job(self.works["sage"], self.graph.num_nodes, works.COMMAND_STEPS)
        gm.train(job | {"graph": str(self.graph)}, workspace=self.workspace)

    def step(self, work: works.Work) -> float:
        graph = self.rated_graph if work.task.startswith("edge") else self.graph
        job = jobs.job(work, graph.num_nodes, _ENDLESS) | {"graph": str(graph)}
        if work.task != "embedding":
            job["task"]["split"] = [0.9, 0, 0]  # scoring is not timed here
        problem = Problem.prepare(graph, gm.Job(**job))

        def train(stepped: Callable[[], None]) -> None:
            team = Team(listener=lambda event: stepped() if event["kind"] == "step" else None)
            fit(problem, team, self.folder / f"{'-'.join(work)}.safetensors")

        return step_seconds(train)

    def write(self, kind: str) -> None:
        gm.load_model("width", workspace=self.workspace).write(kind, self.folder / f"{kind}.parquet")

    def tick(self) -> None:
        job = jobs.job(self.works["sage"], self.graph.num_nodes, works.COMMAND_STEPS)
        job |= {"data": jobs.data(self.tables), "release": {"predictions": str(self.folder / "tick.parquet")}}
        scheduler = gm.Scheduler(self.folder / "scheduled")
        scheduler.add(gm.Job(**job), "0 3 * * *")
        assert (tick := scheduler.trigger("width")).status == "promoted", tick

    def append(self) -> None:
        if not (more := works.table(self.tables, "more")):
            raise NotImplementedError
        gm.append(self.path, edges=more).build_working_copy()  # as the peers rebuild theirs


if __name__ == "__main__":
    warm_up(lambda *folders: Twins(*folders).commands())
    shutil.rmtree(cache_folder() / "graphs")  # a working copy is part of an import's cost
    twins = Twins(*arguments()[:2])
    for name in arguments()[2]:
        if name in twins.works:
            record(name, partial(twins.step, twins.works[name]))
        elif command := twins.commands().get(name):
            record(name, partial(seconds_of, command))
