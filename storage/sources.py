"""The `data` section of a job: where the tables are, and what their columns mean."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pyarrow as pa
from pydantic import (
    ByteSize,
    ConfigDict,
    Field,
    PositiveInt,
    field_serializer,
    field_validator,
    model_validator,
)

from graphmill.common.section import Location, Section


class Source(Section):
    """A table and its roles. A path or a table alone is the short form."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    path: Location | None = None
    """A Parquet or CSV file, a folder of them, or a glob, on disk or at an s3:// URL."""
    table: Annotated[pa.Table | None, Field(repr=False)] = None
    """From Python, in place of `path`: a pyarrow or pandas table."""
    features: list[str] | None = None
    """The columns that the model reads. Default: `features`, if there is one."""

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        if isinstance(value, str | Path):
            return {"path": value}
        return {"table": value} if hasattr(value, "__arrow_c_stream__") else value

    @field_validator("table", mode="before")
    @classmethod
    def _to_arrow(cls, value: Any) -> Any:
        try:
            return pa.table(value) if hasattr(value, "__arrow_c_stream__") else value
        except pa.ArrowException as error:
            raise ValueError(f"cannot be read as a table: {error}") from None

    @field_validator("features", mode="before")
    @classmethod
    def _accept_one_name(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _need_one_origin(self) -> Self:
        if (self.path is None) == (self.table is None):
            raise ValueError("give either `path` or `table`.")
        return self

    @field_serializer("table", when_used="json-unless-none")
    def _describe_table(self, table: pa.Table) -> list[str]:
        return list(table.column_names)


class NodeSource(Source):
    id: str = "id"
    """The column of unique ids: integers or text."""


class EdgeSource(Source):
    src: str = "src"
    """The column of ids that edges leave."""
    dst: str = "dst"
    """The column of ids that edges reach."""
    weight: str | None = None
    """A column of edge weights."""
    time: str | None = None
    """A column of edge times."""


class Data(Section):
    """Tables, which are imported on first use, and again only when they change."""

    nodes: NodeSource | None = None
    """Without it, the nodes are the ends of the edges."""
    edges: EdgeSource
    """A path, or the long form."""
    directed: bool = False
    """Whether messages flow only from `src` to `dst`."""
    unknown_nodes: Literal["refuse", "add", "drop"] = "refuse"
    """What to do with an edge whose end is not in the node table."""
    clusters: PositiveInt | None = None
    """Nodes are stored in this many clusters. Default: one for each 4,096 nodes, from 65,536 nodes up."""
    partitioner: Literal["fast", "metis"] = "fast"
    """What finds the clusters."""
    memory: Annotated[ByteSize, Field(ge=2**16)] = ByteSize(2**30)
    """Roughly the memory that import uses for rows in flight, beside its index of node ids."""
