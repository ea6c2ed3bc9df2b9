"""Benchmarks: regression runs of fastcvx alone, and comparisons with its peers."""
