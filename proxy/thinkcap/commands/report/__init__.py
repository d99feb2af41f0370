"""`thinkcap report`: what thinking has cost, and what `auto` would save."""
