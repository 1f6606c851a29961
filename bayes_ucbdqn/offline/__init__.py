"""Offline learning: datasets, and the same learner on them."""
