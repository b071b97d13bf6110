"""Writes trained models as LiteRT files, and adds them to bundles."""
