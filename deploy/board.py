"""Epochs' metrics as a TensorBoard file that grows during a run."""

import secrets
import struct
import time
from collections import deque
from typing import Any

from graphmill.common.files import Place, append_bytes

Epoch = dict[str, Any]


class Board:
    """One thread may add while another saves. Each process that works on a run has its own file."""

    def __init__(self, folder: Place) -> None:
        self._file = folder / f"events.out.tfevents.{int(time.time())}.{secrets.token_hex(3)}"
        self._unsaved: deque[tuple[float, Epoch]] = deque()

    def add(self, epoch: Epoch) -> None:
        self._unsaved.append((time.time(), epoch))

    def save(self) -> None:
        """tensorboardX's own writer would need boto3 for S3, and a thread and a pipe for each run."""
        from tensorboardX.proto import event_pb2  # slow to import, and only a run needs it
        from tensorboardX.record_writer import masked_crc32c

        entries, parts = self._unsaved.copy(), []
        for moment, epoch in entries:
            event = event_pb2.Event(wall_time=moment, step=epoch["epoch"], summary=_summary(epoch))
            parts += [struct.pack("<Q", event.ByteSize()), event.SerializeToString()]
        if parts:
            append_bytes(
                self._file, b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
            )
        for _ in entries:
            self._unsaved.popleft()


def _summary(epoch: Epoch) -> dict[str, Any]:
    scalars = {"train/loss": epoch["loss"], "train/seconds": epoch["train_seconds"]}
    scalars |= {f"val/{name}": score for name, score in epoch["val"].items()}
    return {"value": [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]}
