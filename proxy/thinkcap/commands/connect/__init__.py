"""`thinkcap connect`: prints a coding agent's settings for a running thinkcap."""
