"""A study's participants across its homes and devices."""
