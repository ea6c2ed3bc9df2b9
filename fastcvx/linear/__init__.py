"""Linear models: the design matrix, the objectives on it, and their estimators."""
