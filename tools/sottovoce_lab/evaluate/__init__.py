"""Measures the product. Nothing here changes a model."""
