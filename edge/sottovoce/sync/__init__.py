"""Sending what is stored to the study."""
