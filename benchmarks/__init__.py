"""Time lineal beside its peers: `python -m benchmarks [row ...] [--scale 0.1] [--seed N]`.

A ratio compares lineal, at its default settings, with the fastest peer setting that reaches the
same objective on the same input in the same run. `doors` names the rows off the main table.

The peers come with `pip install ".[bench]"`, except adelie: it pins numpy<2 but works with NumPy 2
when installed with `pip install --no-deps adelie`. Inputs come from ../shared, and Fashion-MNIST
from Debian's dataset-fashion-mnist. Whatever is absent is reported as skipped.
"""
