"""llama-server, driven over token ids."""
