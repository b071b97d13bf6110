"""Runs the pipeline over audio files and stores each file's results exactly once."""
