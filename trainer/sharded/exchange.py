"""Batched requests between workers, over a Gloo group of their own.

A thread for each peer answers it at any time, so workers need not ask in step with one another.
"""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import numpy as np
import torch
from torch import distributed

from graphmill.samplers import Share

Service = Callable[..., Sequence[np.ndarray]]  # takes nodes, and the request's arguments

_HEADER_BYTES = 512
_REQUEST, _REPLY = 1, 2
_PATIENCE = timedelta(days=30)  # an idle peer is normal, and it is for Ray to notice a dead one


class Exchange:
    def __init__(self, share: Share) -> None:
        self.services: dict[str, Service] = {}
        self.bytes = 0  # sent and received for this worker's own requests
        self._peers = [rank for rank in range(share.size) if rank != share.rank]
        self._group: Any = distributed.new_group(backend="gloo", timeout=_PATIENCE) if self._peers else None
        self._asking = threading.Lock()

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Answer until every worker has left this block. After a fault, the process is Ray's to end."""
        threads = [threading.Thread(target=self._serve, args=[peer], daemon=True) for peer in self._peers]
        for thread in threads:
            thread.start()
        yield
        with self._asking:
            for peer in self._peers:
                self._send(peer, _REQUEST, None, [])
        for thread in threads:
            thread.join()
        if self._group:
            distributed.destroy_process_group(self._group)

    def ask(
        self, call: Sequence[Any], nodes: dict[int, np.ndarray], into: dict[int, np.ndarray] | None = None
    ) -> dict[int, list[np.ndarray]]:
        """Call a service, by its name and arguments, on some nodes at each of some peers.

        They work at the same time. A reply of one array lands in `into[peer]`, if that is given.
        """
        replies, arrivals = {}, []
        with self._asking:
            for peer, theirs in nodes.items():
                self._send(peer, _REQUEST, call, [theirs])
            for peer, theirs in nodes.items():
                fault, shapes = self._header(peer, _REPLY)
                if fault:
                    raise RuntimeError(f"worker {peer} could not answer: {fault}")
                replies[peer] = [into[peer]] if into else [np.empty(*shape) for shape in shapes]
                arrivals += self._receive(peer, _REPLY, replies[peer])
                self.bytes += sum(array.nbytes for array in [theirs, *replies[peer]])
            for arrival in arrivals:
                arrival.wait()
        return replies

    def _serve(self, peer: int) -> None:
        with suppress(RuntimeError):  # the peer is gone, which the next collective will report
            while (request := self._header(peer, _REQUEST))[0]:
                (name, *arguments), (shape,) = request
                (arrival,) = self._receive(peer, _REQUEST, [nodes := np.empty(*shape)])
                arrival.wait()
                try:
                    fault, reply = None, self.services[name](nodes, *arguments)
                except Exception as error:
                    fault, reply = ascii(error)[: _HEADER_BYTES // 4], []
                self._send(peer, _REPLY, fault, reply)

    def _send(self, peer: int, tag: int, subject: Any, arrays: Sequence[np.ndarray]) -> None:
        header = json.dumps([subject, [(array.shape, array.dtype.name) for array in arrays]])
        padded = np.frombuffer(bytearray(header.ljust(_HEADER_BYTES), "ascii"), np.uint8)
        for array in (padded, *arrays):
            if array.size:
                self._group.send([torch.from_numpy(array)], peer, tag).wait()

    def _header(self, peer: int, tag: int) -> list[Any]:
        self._receive(peer, tag, [header := np.empty(_HEADER_BYTES, np.uint8)])[0].wait()
        return json.loads(header.tobytes())

    def _receive(self, peer: int, tag: int, arrays: Sequence[np.ndarray]) -> list[Any]:
        return [self._group.recv([torch.from_numpy(array)], peer, tag) for array in arrays if array.size]
