"""Fits at many values of C: warm starts, the grid, the folds, their scores and the choice."""
