"""Measuring a model: its scores and its speed."""
