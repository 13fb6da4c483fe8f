"""Optimisers and estimators on plain arrays. They know nothing of faces. Samples are rows."""
