"""The pytest side of a run: nodes, hooks, xdist and snapshots."""
