"""Minimisers. Each takes a problem and returns coefficients and a status."""
