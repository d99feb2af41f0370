"""What vLLM and SGLang share: they schedule for themselves, and keep their cache in blocks."""
