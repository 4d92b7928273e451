"""The `data` section of a job: where the tables are, and what their columns mean."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pyarrow as pa
from pydantic import (
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PositiveInt,
    TypeAdapter,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from graphmill.common.errors import suggest
from graphmill.common.section import Location, Section

TypeName = Annotated[str, Field(pattern=r"^\w[\w -]{0,99}$")]


class Source(Section):
    """A table and its roles. A path or a table alone is the short form."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    path: Location | None = None
    """A [file](files.md), a folder of them, or a glob, on disk or at an s3:// URL."""
    table: Annotated[pa.Table | None, Field(repr=False)] = None
    """From Python, in place of `path`: a pyarrow or pandas table."""
    features: list[str] | None = None
    """The columns that the model reads. Default: a `features` vector, or [all that suit](features.md)."""
    columns: list[str] | None = None
    """For a CSV file with no header, the columns' names. One that ends in `...` takes the spare ones."""
    text: list[str] | None = None
    """Columns that stay text, though they may look like numbers, times or lists."""
    quotes: Literal["doubled", "backslash", "none"] = "doubled"
    """How a CSV file writes a quote inside a field: twice, after a backslash as Spark does, or as it is."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where a CSV file leaves it open, as in 1,234."""
    day_first: bool | None = None
    """Whether 01/02/2024 is in February, where a CSV file leaves it open."""

    @property
    def named_columns(self) -> list[str]:
        """Those that the job names, or that are read by default."""
        roles = [getattr(self, role, None) for role in ("graph_id", "weight", "time")]
        named = [*filter(None, roles), *(self.features or []), *(self.text or [])]
        return [*named, "features", "label", "split"]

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

    @field_validator("features", "columns", "text", mode="before")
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
    graph_id: str = "graph_id"
    """With `data.graphs`, the column that says which graph a node is in."""
    time: str | None = None
    """A column of the times at which nodes appeared. No earlier seed sees them."""
    type: TypeName = "node"
    """With several node tables, the name of this one's type."""


class GraphSource(Source):
    id: str = "graph_id"
    """The column of unique ids: integers or text."""


class EdgeSource(Source):
    src: str = "src"
    """The column of ids that edges leave."""
    dst: str = "dst"
    """The column of ids that edges reach."""
    weight: str | None = None
    """A column of edge weights."""
    time: str | None = None
    """A column of the times at which edges appeared. No earlier seed sees them."""
    relation: TypeName = "edge"
    """With several edge tables, the name of this one's relation."""
    src_type: TypeName = "node"
    """The node type that edges leave."""
    dst_type: TypeName = "node"
    """The node type that edges reach."""
    directed: bool | None = None
    """For this table, in place of `data.directed`."""


def one_or_several(kind: type[Source]) -> BeforeValidator:
    """Pick the form here, so that a fault is not reported once for each."""

    def build(value: Any, info: ValidationInfo) -> Any:
        form: Any = list[kind] if isinstance(value, list | tuple) else kind  # type: ignore[valid-type]
        return value if value is None else TypeAdapter(form).validate_python(value, context=info.context)

    return BeforeValidator(build)


def listed(tables: Any) -> list[Any]:
    """Return the value of a setting that may be absent, one table or several."""
    return tables if isinstance(tables, list) else [tables] if tables else []


class Data(Section):
    """Tables, which are imported on first use, and again only when they change. A path alone is `edges`."""

    nodes: Annotated[NodeSource | list[NodeSource] | None, one_or_several(NodeSource)] = None
    """A table, or a list with one for each type. Without it, the nodes are the ends of the edges."""
    edges: Annotated[EdgeSource | list[EdgeSource], one_or_several(EdgeSource)]
    """A table, or a list with one for each relation."""
    graphs: GraphSource | None = None
    """For a collection of small graphs: one row for each, with its label, split and features."""
    directed: bool = False
    """Whether an edge from `src` to `dst` differs from one the other way."""
    reverse: bool = True
    """Whether messages also flow back along directed edges, as a relation of their own."""
    unknown_nodes: Literal["refuse", "add", "drop"] = "refuse"
    """What to do with an edge whose end is not in the node table."""
    clusters: PositiveInt | None = None
    """Clusters to store nodes in. Default: one for each 4,096, [where that pays](data.md#size-and-order)."""
    partitioner: Literal["fast", "metis"] = "fast"
    """What finds the clusters."""
    memory: Annotated[ByteSize, Field(ge=2**16)] = ByteSize(2**30)
    """Roughly the memory that import uses for rows in flight, beside its index of node ids."""

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        return {"edges": value} if isinstance(value, str | Path) else value

    @model_validator(mode="after")
    def _need_nodes_for_graphs(self) -> Self:
        if self.graphs and not self.nodes:
            raise ValueError("`graphs` needs `nodes`, whose graph_id says which graph each node is in.")
        return self

    @model_validator(mode="after")
    def _need_a_direction_to_reverse(self) -> Self:
        if not (self.reverse or self.directed or any(table.directed for table in self.edge_tables)):
            raise ValueError(
                "`reverse: false` lets messages flow one way only, so it needs `directed: true`."
            )
        return self

    @model_validator(mode="after")
    def _need_distinct_names(self) -> Self:
        types, relations = [t.type for t in self.node_tables], [t.relation for t in self.edge_tables]
        if not relations:
            raise ValueError("`edges` needs at least one table.")
        for names, key in ((types, "type"), (relations, "relation")):
            if twice := [name for name in names if names.count(name) > 1]:
                raise ValueError(f"two tables have the {key} {twice[0]!r}. Give each its own `{key}`.")
        for table in self.edge_tables:
            for key in ("src_type", "dst_type"):
                if key not in table.model_fields_set and types and "node" not in types:
                    raise ValueError(f"the relation {table.relation!r} needs a `{key}`. {suggest('', types)}")
        return self

    @property
    def node_tables(self) -> list[NodeSource]:
        return listed(self.nodes)

    @property
    def edge_tables(self) -> list[EdgeSource]:
        return listed(self.edges)

    @property
    def sources(self) -> list[Source]:
        return [*self.node_tables, *self.edge_tables, *filter(None, [self.graphs])]
