"""From bytes to batches of records: one file for each format."""
