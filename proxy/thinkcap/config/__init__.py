"""Settings from flags, the environment and a file."""
