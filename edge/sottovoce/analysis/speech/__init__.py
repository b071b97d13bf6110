"""Detects speech in a segment, splits it into turns and beamforms them to one channel."""
