"""Tables in, versioned Parquet partitions out, and the memory-mapped graph that samplers read."""
