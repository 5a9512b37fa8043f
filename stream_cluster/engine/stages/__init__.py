"""The stages that every run has. `engine/run.py` puts them in order."""
