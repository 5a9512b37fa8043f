"""Categorical codes that are paths in a tree, so that a branch can be new as well as a leaf."""

PATH_BITS = (14, 14, 24)  # for each step, from the root
PATHS_FROM = 2.0 ** sum(PATH_BITS)  # A smaller code is a plain one. A float holds all exactly.
