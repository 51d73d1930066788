"""What a fit means: covariance, tests, intervals, separation and metrics."""
