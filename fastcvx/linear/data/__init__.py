"""From what users hold to rows that kernels read."""
