"""Maximum likelihood without a penalty: standard errors, separation and collinearity."""
