"""Selects disguised clips for annotators and packs them into an archive."""
