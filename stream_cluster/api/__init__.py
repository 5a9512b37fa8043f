"""`Engine` and `load`: what Python programs call. They join the engine and the dashboard."""
