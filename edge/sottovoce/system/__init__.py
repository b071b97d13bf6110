"""Operating system services: child processes, messages, files and memory."""
