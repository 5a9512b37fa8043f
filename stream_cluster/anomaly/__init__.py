"""From scores to flags, and from arrival errors to drift: the same for both models."""
