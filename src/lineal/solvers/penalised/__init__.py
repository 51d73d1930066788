"""Lasso, elastic net and paths: proximal Newton on working sets."""
