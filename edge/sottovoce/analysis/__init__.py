"""From a segment of sound to what may be stored of it."""
