"""Slow and plainly right forms of the operations, to check results before timing them."""
