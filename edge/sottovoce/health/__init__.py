"""Whether the box works: `status` and `doctor`."""
