"""Ground that every layer stands on: errors, job sections, files, threads, kernels and random keys."""
