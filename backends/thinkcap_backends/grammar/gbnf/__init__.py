"""Compiles constraints to GBNF, which is llama.cpp's notation. Internal."""
