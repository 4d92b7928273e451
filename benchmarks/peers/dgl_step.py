"""Mini-batch steps with DGL's classic data loader."""

from dgl.dataloading import DataLoader, LaborSampler, NeighborSampler

from benchmarks.peers.dgl_library import DglLayers
from benchmarks.peers.dgl_loading import load_graph
from benchmarks.peers.harness import load, sampler_type, time_steps
from benchmarks.workload import BATCH_SIZE, FANOUT

if __name__ == "__main__":
    kind = {"neighbor": NeighborSampler, "labor": LaborSampler}[sampler_type()]
    sampler = kind(FANOUT[::-1])  # DGL lists the outermost hop first
    loader = DataLoader(load_graph(), load("seeds"), sampler, batch_size=BATCH_SIZE, shuffle=True)
    time_steps(loader, DglLayers(), lambda batch: (batch[2], batch[0], batch[1]))
