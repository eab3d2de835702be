"""What other libraries offer for each operation."""
