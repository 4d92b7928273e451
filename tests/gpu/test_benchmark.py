import pytest

pytest.importorskip("triton")
from benchmarks import synthetic, workload
from benchmarks.gpu import __main__ as benchmark
from benchmarks.gpu import epochs, layers


@pytest.mark.triton
@pytest.mark.filterwarnings("ignore:Sparse")
def test_the_gpu_benchmark_fills_every_row(gpu, tmp_path, monkeypatch, capsys):
    """It is run too seldom for anyone to notice when it falls behind the code."""
    monkeypatch.setattr(synthetic, "COMMUNITY_SIZE", 20)
    for name, value in {"FANOUT": [2], "LAYERS": 1, "BATCH_SIZE": 8}.items():
        monkeypatch.setattr(workload, name, value)
    monkeypatch.setattr(benchmark, "MODELS", {"sage": "GraphSAGE"})
    monkeypatch.setattr(layers, "BATCHES", 1)
    monkeypatch.setattr(layers, "ROUNDS", 1)
    graph = epochs.imported(tmp_path, synthetic.Shape(60, 100))
    assert benchmark.report(benchmark.rows(tmp_path, graph, graph))
    assert capsys.readouterr().out.count("| GraphSAGE") == 6
