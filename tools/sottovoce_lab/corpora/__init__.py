"""Rebuilds the corpora of the built-in models from their makers' downloads."""
