"""Losses of a row's margins. They know neither how rows are stored nor the penalty."""
