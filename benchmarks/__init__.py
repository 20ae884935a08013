"""Each flow beside its peer, in one run. `make bench` runs them; docs/performance.md holds the figures."""
