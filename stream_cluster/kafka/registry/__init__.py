"""Values framed for a schema registry. This package needs the `registry` extra."""
