"""Top-k's time over its floor on hundreds of shapes, which shows where it has cliffs."""
