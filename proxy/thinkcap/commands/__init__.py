"""The commands serve, check, connect, tune and report."""
