"""Import, on this machine or with a cluster's help."""

from pathlib import Path
from typing import Any

from graphmill.common.files import Place, locate
from graphmill.common.section import as_input_error
from graphmill.deploy.session import Session, check_address
from graphmill.storage import importer
from graphmill.storage.graph import Graph
from graphmill.storage.sources import Data


def import_graph(data: Data | dict[str, Any], out: str | Path, *, address: str | None = None) -> Graph:
    """Import the tables of a job's `data` section to `out`.

    With a Ray cluster's address, its machines encode and store the partitions. Without, this machine
    does, and makes its working copy too.
    """
    if address is None:
        return importer.import_graph(data, out)
    with as_input_error("data"):
        data = Data.model_validate(data)
    with Session(check_address(address), lambda event: None) as session:
        return import_on(session, data, locate(out))


def import_on(session: Session, data: Data, root: Place) -> Graph:
    if session.address is None:
        return importer.import_tables(data, root)
    return Graph(root, session.call("import_tables", data, root))
