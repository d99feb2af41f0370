"""A thinking budget for llama.cpp that holds, and whose cut re-reads nothing.

Its interface is the command, its routes and its files. No Python name is public.
"""
