"""A thinking budget for llama.cpp that holds, and whose cut re-reads nothing.

Its interface is the command, its routes and its config file. docs/architecture.md says which Python
names are public.
"""

from thinkcap.compat import install

install()
