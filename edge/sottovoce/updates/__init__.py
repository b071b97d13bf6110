"""Signed model updates."""
