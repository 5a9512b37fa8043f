"""Timings and quality figures, each beside its peers in the same run."""
