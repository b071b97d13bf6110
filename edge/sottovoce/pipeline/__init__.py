"""The path from a segment of sound to its rows, and the processes that run it."""
