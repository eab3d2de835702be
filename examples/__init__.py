"""Whole programs. The benchmark times one of them."""
