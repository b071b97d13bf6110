"""Simulated residents, homes and studies, for evaluation and the demo."""
