"""Jobs, the workspace that records their runs, and Ray."""
