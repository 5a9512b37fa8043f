"""Showing a stream: its history, the live page with its server, and the same page as a file."""
