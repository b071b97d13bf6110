"""The commands. Each imports its heavy parts when it runs, so that `--help` and `status` start quickly."""
