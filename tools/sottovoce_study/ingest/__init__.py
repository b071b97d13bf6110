"""Applies parcels and copied data directories to a study."""
