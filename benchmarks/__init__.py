"""graphmill beside DGL, GraphBolt, PyG and GraphStorm. Run `python -m benchmarks --help`."""
