"""The models, and what they share. They know nothing of input and output."""
