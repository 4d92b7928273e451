"""The GPU benchmark. It runs in one process, and needs neither Ray nor the peers' own environments."""
