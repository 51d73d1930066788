import numpy as np
import pytest


@pytest.fixture(scope="session")
def rows():
    random, n = np.random.default_rng(0), 150
    x, z = random.uniform(0, 10, n), random.normal(size=n)
    noisy = np.array([x / 2 - 2.5, z, 0 * x]) + random.normal(size=(3, n))
    return {
        "x": x,
        "z": z,
        "g": random.choice(["a", "b", "c"], n),
        "flag": random.random(n) < 0.3,
        "day": np.datetime64("2024-01-01") + random.integers(0, 400, n),
        "exposure": random.uniform(0.5, 2, n),
        "y": 5 * x / (2 + x) + random.normal(size=n) / 3,
        "claims": random.poisson(np.exp(x / 5)),
        "pet": np.where(noisy[0] + z > 0, "dog", "cat"),
        "colour": np.array(["blue", "green", "red"])[noisy.argmax(axis=0)],
    }
