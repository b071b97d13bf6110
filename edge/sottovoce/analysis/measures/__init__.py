"""The voice measures that depression studies use, taken from the real voice in memory."""
