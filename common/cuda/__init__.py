"""What Triton kernels share. Nothing imports a `cuda` package, or Triton, until a GPU is in use."""
