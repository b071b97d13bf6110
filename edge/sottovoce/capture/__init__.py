"""From microphones, pipes and files to segments of sound."""
