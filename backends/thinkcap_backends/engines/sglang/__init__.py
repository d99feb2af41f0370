"""SGLang, driven over token ids."""
