"""Caches the lab's results."""
