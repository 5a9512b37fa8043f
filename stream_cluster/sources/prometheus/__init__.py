"""A PromQL query as a source: its history first, and then each step as it comes."""
