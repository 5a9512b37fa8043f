"""Judging a log's lines by their patterns: one that is new, one that floods, one that stops."""
