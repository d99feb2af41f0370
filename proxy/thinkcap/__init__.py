"""A thinking budget for llama.cpp that holds, and whose cut re-reads nothing."""
