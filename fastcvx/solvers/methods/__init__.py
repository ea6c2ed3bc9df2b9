"""The textbook methods, one to a file."""
