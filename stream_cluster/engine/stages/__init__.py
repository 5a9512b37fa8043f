"""The stages that every run has. `engine/build.py` puts them in order."""
