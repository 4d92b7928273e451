"""Loading a model, and writing its `predict` or `embed` to Parquet, in this process or across workers."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ByteSize, Field, TypeAdapter

from graphmill.common.files import Place, locate
from graphmill.common.section import as_input_error
from graphmill.deploy.resources import Resources
from graphmill.deploy.session import Session
from graphmill.deploy.workers import on_workers
from graphmill.deploy.workspace import Workspace
from graphmill.storage.graph import Graph, open_graph
from graphmill.trainer.bundle import Model, require_kind, require_parquet_name
from graphmill.trainer.inference import DEFAULT_MEMORY
from graphmill.trainer.inference.output import PartedOutput, write_parts
from graphmill.trainer.progress import show_progress
from graphmill.trainer.tasks import Query
from graphmill.trainer.team import Team

_Memory = Annotated[ByteSize, Field(ge=2**16)]


def load_model(model: str | Path, *, workspace: str | Path | None = None, allow_code: bool = False) -> Model:
    """Load the bundle at a path, the promoted version of a name, or `NAME@VERSION`.

    A model of the user's own class loads only with `allow_code`, since that imports the class.
    """
    return Model.load(Workspace(workspace).find_model(model), allow_code)


def score(
    kind: Literal["predict", "embed"],
    model: str | Path,
    out: str | Path,
    graph: str | Path | None = None,
    *,
    nodes: Any = None,
    pairs: Any = None,
    top_k: int | None = None,
    node_type: str | None = None,
    resources: Resources | dict[str, Any] | None = None,
    memory: int | str | None = None,
    workspace: str | Path | None = None,
    allow_code: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Write what a model's `predict` or `embed` gives to the Parquet file `out`.

    `memory` is for layers' outputs: bytes, or a size such as "3GiB".
    On a cluster or several workers, `out` is a folder of parts.
    """
    require_kind(kind)
    require_parquet_name(str(out))
    with as_input_error("resources"):
        resources = Resources.model_validate(resources or {})
    with as_input_error("memory, a size such as 3GiB"):
        size = DEFAULT_MEMORY if memory is None else TypeAdapter[int](_Memory).validate_python(memory)
    loaded = load_model(model, workspace=workspace, allow_code=allow_code)
    opened = open_graph(graph or loaded.description.graph)
    query = Query(nodes, str(locate(pairs)) if isinstance(pairs, str | Path) else pairs, top_k, node_type)
    with show_progress(progress) as listener, Session(resources.address, listener) as session:
        rows = write_scores(kind, loaded, opened, out, resources, session, query, size)
    return {"out": str(out), "rows": rows, "graph": str(opened.path), "graph_version": opened.version}


def write_scores(
    kind: str,
    model: Model,
    graph: Graph,
    out: str | Path,
    resources: Resources,
    session: Session,
    query: Query = Query(),  # noqa: B008
    memory: int = DEFAULT_MEMORY,
) -> int:
    if not resources.address and (resources.most_workers or 1) == 1:
        return model.write(kind, out, graph, memory, query)
    output = PartedOutput(locate(out))
    grant = resources.grant("float32", session.cluster_nodes())
    work = partial(_write_share, model, kind, graph, query, memory, output.draft)
    with output:
        parts = on_workers(session, resources, grant, work, [graph.manifest_path, output.marker])
        output.publish(list(parts))
    return sum(parts.values())


def _write_share(
    model: Model, kind: str, graph: Graph, query: Query, memory: int, folder: Place, team: Team
) -> dict[str, int]:
    with team.on_own_threads():
        parts = write_parts(folder, team.share.rank, model.stream(kind, graph, query, memory, team))
    return {name: rows for theirs in team.gather(parts) for name, rows in theirs.items()}
