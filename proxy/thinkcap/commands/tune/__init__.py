"""`thinkcap tune`: which budget suits a set of questions."""
