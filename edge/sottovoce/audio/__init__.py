"""Samples in memory, and their spectra."""

SAMPLE_RATE = 16000  # here, so that the feature child gets it without importing numpy
