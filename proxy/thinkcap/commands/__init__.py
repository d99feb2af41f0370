"""The commands serve, check and tune. Internal: see docs/architecture.md."""
