"""Every command, sampler, model and task, on graphs of many shapes, beside DGL and PyG."""
