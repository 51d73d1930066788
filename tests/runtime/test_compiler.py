"""Compiled code is reused by later processes, and never once its source has changed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import lineal

PROGRAM = """
from lineal.objective.compiled_sweep import TILE_TERMS
from lineal.objective.families import SQUARED
from lineal.runtime.compiler import callback
print(callback(SQUARED.tile_terms(), TILE_TERMS).cache_hits)
"""


def test_the_cache_follows_the_source(tmp_path):
    package = tmp_path / "lineal"
    shutil.copytree(
        Path(lineal.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def cache_hits():
        command = [sys.executable, "-c", PROGRAM]
        return int(subprocess.check_output(command, cwd=tmp_path, env=environment))

    assert [cache_hits(), cache_hits()] == [0, 1]
    inlined = package / "objective/families/gaussian.py"
    inlined.write_text(inlined.read_text().replace("0.5 * error", "0.25 * error"))
    assert cache_hits() == 0


def test_variants_of_a_kernel_never_share_a_cache_file(tmp_path):
    (tmp_path / "script.py").write_text(
        "from lineal.runtime.portable import compiled\n"
        "def double(x): return x + x\n"
        "print(compiled(double)(2), compiled(double)(0.25), compiled(double)(3))\n"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for _ in range(2):
        shown = subprocess.check_output([sys.executable, tmp_path / "script.py"], env=environment)
        assert shown.split() == [b"4", b"0.5", b"6"]
        assert [len(list(tmp_path.rglob(f"*double*.{end}"))) for end in ("nbi", "nbc")] == [2, 2]


def test_closures_that_kernels_call_have_names_of_their_own():
    from lineal.runtime import simd

    strips = simd._tall_strip, simd._triple_strip, simd._single_strip
    assert len({strip.__qualname__ for strip in strips}) == 3
