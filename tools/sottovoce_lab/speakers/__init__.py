"""Trials of speaker verification and digits, for our models and the papers'."""
