"""Training and inference on a GPU. Every call that needs real hardware is in `runtime`."""
