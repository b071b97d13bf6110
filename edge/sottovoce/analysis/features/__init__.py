"""Acoustic features, from openSMILE."""
