"""Sequence models with label bigrams: decoding, objectives and estimators."""
