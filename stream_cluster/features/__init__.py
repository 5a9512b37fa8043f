"""From fields to vectors and back."""
