"""Scripts that run in the environments of the peers, where graphmill is not installed."""
