"""Measuring models: their scores, their speed, and the experiments of both papers."""
