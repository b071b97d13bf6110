"""Adapts the emotion model to a study's labels, and rescores stored segments."""
