"""Rows that are read in chunks, from Dask or from a large memory map."""
