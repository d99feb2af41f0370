"""Ollama, which takes and gives only text."""
