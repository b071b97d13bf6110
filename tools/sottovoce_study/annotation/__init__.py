"""Hands clips to annotators, takes their labels back, and aggregates them."""
