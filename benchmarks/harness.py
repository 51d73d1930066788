"""Race lineal against each peer at the loosest tolerance that reaches the best objective."""

import importlib
import math
import threading
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import psutil

SLOW = 5.0  # A fit that takes more seconds than this is timed once.
PAUSE = 0.25  # Idle OpenMP threads spin for up to 0.2 s and would slow the next contender.


@dataclass(eq=False)
class Contender:
    """`run(tol)` is timed. `read` turns its result into the objective's argument, untimed."""

    name: str
    run: Callable[[Any], Any]
    read: Callable[[Any], Any] = lambda result: result
    ladder: tuple[float | None, ...] = (None,)
    needs: str = "numpy"
    compiles: bool = False


@dataclass
class Case:
    """One input. The first peer's tightest rung vouches for the optimum, whatever lineal finds."""

    lineal: Contender
    peers: list[Contender]
    objective: Callable[[Any], Any]
    nbytes: int
    tolerance: float | None = 1e-6  # None: all do the same work, and the value is only reported.
    calls: int = 1


def ladder(loosest: int, tightest: int) -> tuple[float, ...]:
    """Tolerances from 10^-loosest to 10^-tightest."""
    return tuple(float(f"1e{-digits}") for digits in range(loosest, tightest + 1))


def clock(action: Callable[[], Any], calls: int) -> tuple[float, Any]:
    start = time.perf_counter()
    for _ in range(calls):
        result = action()
    return (time.perf_counter() - start) / calls, result


@dataclass
class Trial:
    contender: Contender
    tol: float | None
    value: np.ndarray
    times: list[float]


@dataclass
class Race:
    case: Case
    trials: dict[tuple[Contender, float | None], Trial] = field(default_factory=dict)

    def attempt(self, contender: Contender, tol: float | None) -> Trial:
        if (contender, tol) not in self.trials:
            if contender.compiles and all(tried is not contender for tried, _ in self.trials):
                contender.run(tol)
            seconds, result = clock(lambda: contender.run(tol), self.case.calls)
            value = np.asarray(self.case.objective(contender.read(result)), dtype=float)
            value = np.where(np.isfinite(value), value, np.inf)
            self.trials[contender, tol] = Trial(contender, tol, value, [seconds])
        return self.trials[contender, tol]

    def gap(self, trial: Trial) -> float:
        """The relative distance from the best objective found; on a path, the worst of them."""
        if self.case.tolerance is None:
            return float(trial.value)
        if np.isinf(trial.value).any():
            return math.inf
        best = np.min([other.value for other in self.trials.values()], axis=0)
        return float(np.max((trial.value - best) / np.abs(best)))

    def is_right(self, trial: Trial) -> bool:
        return self.case.tolerance is None or self.gap(trial) <= self.case.tolerance

    def repeat(self, trial: Trial, warm: bool) -> Trial:
        """Best of three, and one more where the first run had to serve as the warm-up."""
        while len(trial.times) < (3 if warm else 4) and min(trial.times) <= SLOW:
            trial.times.append(clock(lambda: trial.contender.run(trial.tol), self.case.calls)[0])
        return trial

    def loosen(self, trial: Trial) -> Trial:
        """Loosen a right trial by half decades, past the ladder's end too, while it stays right."""
        while trial.tol and trial.tol < 1:
            looser = self.attempt(trial.contender, float(f"{3.2 * trial.tol:.0e}"))
            if not self.is_right(looser):
                break
            trial = looser
        return trial

    def climb(self, peer: Contender, to_beat: float) -> Trial:
        """The peer's loosest right rung, or its closest if it has none that could be fastest."""
        tried = []
        for tol in peer.ladder:
            trial = self.attempt(peer, tol)
            right = self.is_right(trial)
            trial = self.loosen(trial) if right else trial
            # The floor keeps a cold first call from ruling out a quick peer.
            hopeless = min(trial.times) > max(1.5 * to_beat, 1.0)
            if right:
                return trial if hopeless else self.repeat(trial, warm=tol is not None)
            tried.append(trial)
            if hopeless:
                break
        return min(tried, key=self.gap)

    def run_peers(self, notes: list[str]) -> list[Trial]:
        peers = list(self.case.peers)
        # A late peer may lower the best objective, and then the earlier ones must climb further.
        for _ in range(2):
            finals: list[Trial] = []
            for peer in list(peers):
                time.sleep(PAUSE)
                to_beat = min((min(t.times) for t in finals if self.is_right(t)), default=math.inf)
                try:
                    importlib.import_module(peer.needs)
                    if not finals:
                        self.attempt(peer, peer.ladder[-1])
                    finals.append(self.climb(peer, to_beat))
                except Exception as error:
                    notes.append(f"{peer.name} {describe(error)}")
                    peers.remove(peer)
            if all(self.is_right(trial) for trial in finals):
                break
        return finals

    def entry(self, trial: Trial) -> dict[str, Any]:
        return {
            "name": trial.contender.name + (f", tol {trial.tol:.0e}" if trial.tol else ""),
            "seconds": min(trial.times),
            "gap": self.gap(trial),
            "right": self.is_right(trial),
        }


def describe(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"skipped: {error.name} is not installed"
    return f"failed: {type(error).__name__}: {' '.join(str(error).split())[:200]}"


def resident() -> int:
    """Bytes held by this process and its children."""
    total, this = 0, psutil.Process()
    for process in [this, *this.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


def peak_added(action: Callable[[], Any]) -> int:
    """The larger of two views: tracing misses polars and children, and RSS misses reused pages."""
    done, before = threading.Event(), resident()

    def watch() -> int:
        peak = before
        while not done.wait(0.002):
            peak = max(peak, resident())
        return peak - before

    with ThreadPoolExecutor(1) as pool:
        sampled = pool.submit(watch)
        tracemalloc.start()
        try:
            action()
            traced = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            done.set()
    return max(traced, sampled.result())


def measure(case: Case, only_lineal: bool = False) -> dict[str, Any]:
    """Times, gaps and memory, as plain data. A contender that raises leaves a note instead."""
    race, notes, own, memory = Race(case), [], None, None
    try:
        case.lineal.run(None)
        own = race.repeat(race.attempt(case.lineal, None), warm=True)
        if case.nbytes > 5_000_000:  # Beside a smaller input, fixed costs are all that shows.
            memory = peak_added(lambda: case.lineal.run(None)) / case.nbytes
    except Exception as error:
        notes.append(f"lineal {describe(error)}")
    finals = [] if only_lineal else race.run_peers(notes)
    return {
        "lineal": own and race.entry(own),
        "peers": [race.entry(trial) for trial in finals],
        "memory": memory,
        "measure": "error" if case.tolerance is None else "gap",
        "notes": notes,
    }
