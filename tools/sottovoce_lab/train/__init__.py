"""Seeded recipes for the built-in models."""
