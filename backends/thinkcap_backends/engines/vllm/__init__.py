"""vLLM, driven over token ids."""
