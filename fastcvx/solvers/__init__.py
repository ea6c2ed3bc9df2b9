"""Convex methods, one to a file, that know only the interface in `objective`.

A method is a generator of iterates. `loop.run` owns stopping, history, callbacks and progress.
"""
