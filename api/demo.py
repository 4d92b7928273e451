"""A made-up case for a first run: fraud rings among accounts.

A fraudulent account looks only a little odd. What gives it away is that it trades with other odd accounts.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphmill.common.errors import InputError

_ACCOUNTS, _RINGS, _RING_SIZE = 20_000, 100, 16
_JOB = """\
data:
  nodes: accounts.parquet  # every column but the id and the label becomes a feature
  edges: {path: transfers.parquet, src: payer, dst: payee}
task: {type: node_classification, label: status, split: [0.6, 0.2, 0.2]}
train: {epochs: 30}
"""


def write_demo(folder: Path) -> Path:
    """Write the tables and their job, and return the job's path."""
    job = folder / "fraud.yaml"
    if not job.exists() and any(folder.glob("*")):
        raise InputError(f"{folder} already holds other files. Name a new folder.")
    rng = np.random.default_rng(0)
    ids = pa.array([f"AC-{number:07}" for number in rng.choice(10**7, _ACCOUNTS, replace=False)])
    rings = rng.choice(_ACCOUNTS, (_RINGS, _RING_SIZE), replace=False)
    payers, payees = _transfers(rng, rings)
    transfers = pa.table({"payer": ids.take(payers), "payee": ids.take(payees)})
    folder.mkdir(parents=True, exist_ok=True)
    if not job.exists():
        job.write_text(_JOB)
    pq.write_table(_accounts(rng, ids, rings), folder / "accounts.parquet")
    pq.write_table(transfers, folder / "transfers.parquet")
    return job


def _accounts(rng: np.random.Generator, ids: pa.Array, rings: np.ndarray) -> pa.Table:
    in_ring = np.isin(np.arange(_ACCOUNTS), rings)
    unreviewed = rng.random(_ACCOUNTS) < 0.5
    return pa.table(
        {
            "id": ids,
            "age_days": rng.lognormal(6.3 - 0.45 * in_ring, 0.8).astype(np.int64),
            "mean_amount": pa.array(
                rng.lognormal(4 + 0.3 * in_ring, 0.7).round(2), mask=rng.random(_ACCOUNTS) < 0.03
            ),
            "night_share": rng.beta(2 + 0.8 * in_ring, 8).round(3),
            "devices": 1 + rng.poisson(0.8 + 0.5 * in_ring),
            "verified": rng.random(_ACCOUNTS) < 0.8 - 0.15 * in_ring,
            "status": pa.array(np.where(in_ring, "fraud", "clean"), mask=unreviewed),
        }
    )


def _transfers(rng: np.random.Generator, rings: np.ndarray) -> np.ndarray:
    """Everyone pays a few others, popular payees most often. Members of a ring also pay each other."""
    count = 3 * _ACCOUNTS
    everyday = np.stack(
        [rng.integers(_ACCOUNTS, size=count), (_ACCOUNTS * rng.random(count) ** 2).astype(int)]
    )
    ring = rng.integers(_RINGS, size=4 * rings.size)
    transfers = np.hstack([everyday, rings[ring, rng.integers(_RING_SIZE, size=(2, len(ring)))]])
    return transfers[:, transfers[0] != transfers[1]]
