"""Write loans.csv: 600 made-up loans, some of which defaulted."""

from pathlib import Path

import numpy as np
import polars as pl

rng = np.random.default_rng(7)
rows = 600
loans = {
    "income": np.round(rng.lognormal(10.8, 0.45, rows), -2).astype(int),
    "age": rng.integers(21, 70, rows),
    "region": rng.choice(["east", "north", "south", "west"], rows),
    "debt_ratio": np.round(rng.beta(3, 6, rows), 3),
    "years": np.round(rng.uniform(1, 6, rows), 1),
}
regional = np.select([loans["region"] == "north", loans["region"] == "south"], [-0.6, 0.5])
risk = 4.5 * loans["debt_ratio"] - 1.1 * np.log(loans["income"] / 50_000) + regional
risk += ((loans["age"] - 48) / 22) ** 2
loans["late_payments"] = rng.poisson(loans["years"] * np.exp(risk / 2 - 2))
loans["default"] = np.where(rng.logistic(size=rows) < risk - 2.9, "yes", "no")
pl.DataFrame(loans).write_csv(Path(__file__).with_name("loans.csv"))
