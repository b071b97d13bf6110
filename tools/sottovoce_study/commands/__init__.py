"""The study's commands. They import optional libraries inside functions, so `--help` needs no extra."""
