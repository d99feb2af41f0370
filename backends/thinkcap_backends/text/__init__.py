"""Vocabularies, chat templates and tokenizer files."""
