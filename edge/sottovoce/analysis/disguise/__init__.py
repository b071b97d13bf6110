"""Voice disguise: resynthesises an utterance so that it does not identify its speaker."""
