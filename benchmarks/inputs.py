"""Seeded synthetic inputs and real data sets, at a share of their full number of rows."""

import gzip
import runpy
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Pair = tuple[Any, Any]
SHARED = Path(__file__).resolve().parents[2] / "shared"
FASHION = Path("/usr/share/datasets/fashion-mnist")


class AbsentError(Exception):
    """A row's input is not on this machine."""


def present(path: Path) -> Path:
    if not path.exists():
        raise AbsentError(f"{path} is absent")
    return path


@dataclass
class Inputs:
    scale: float
    seed: int
    cleanup: ExitStack

    def synthetic(self, kind: str, rows: int, *args: Any, **options: Any) -> Pair:
        generate = runpy.run_path(str(present(SHARED / "workloads.py")))[kind]
        return generate(self._count(rows), *args, seed=self.seed, **options)

    def dense(self, rows: int, *args: Any, **options: Any) -> Pair:
        return self.synthetic("dense", rows, *args, **options)

    def table(self, name: str) -> Any:
        import pandas as pd

        frame = pd.read_parquet(present(SHARED / "data" / f"{name}.parquet"))
        return frame.iloc[self._sample(len(frame))].reset_index(drop=True)

    def covertype(self) -> Pair:
        frame = self.table("covertype_binary")
        y = frame.pop("lodgepole").to_numpy(float)
        return np.ascontiguousarray(frame.to_numpy(float)), y

    def tfidf(self, name: str) -> Pair:
        from scipy.sparse import load_npz
        from sklearn.feature_extraction.text import TfidfTransformer

        path = present(SHARED / "data" / f"{name}_counts.npz")
        counts, y = load_npz(path).astype(float), np.load(path)["y"].astype(int)
        rows = self._sample(len(y))
        return TfidfTransformer().fit_transform(counts[rows]), y[rows]

    def fashion(self) -> Pair:
        def read(name: str, header: int) -> np.ndarray:
            packed = present(FASHION / f"train-{name}-ubyte.gz").read_bytes()
            return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

        y = read("labels-idx1", 8).astype(int)
        rows = self._sample(len(y))
        return read("images-idx3", 16).reshape(len(y), -1)[rows] / 255, y[rows]

    def scratch(self, name: str) -> Path:
        return Path(self.cleanup.enter_context(tempfile.TemporaryDirectory())) / name

    def _count(self, rows: int) -> int:
        return max(round(rows * self.scale), min(rows, 200))

    def _sample(self, rows: int) -> np.ndarray:
        return np.sort(np.random.default_rng(self.seed).permutation(rows)[: self._count(rows)])


def nbytes(X: Any) -> int:
    if hasattr(X, "memory_usage"):
        return int(X.memory_usage(deep=True).sum())
    if hasattr(X, "indptr"):
        return X.data.nbytes + X.indices.nbytes + X.indptr.nbytes
    return X.nbytes
