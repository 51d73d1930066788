"""What only a process of its own can show."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("run")
FIT = ["fit", "loans.csv", "default ~ ."]
HEAVY = {"numba", "sklearn", "pandas", "pyarrow", "matplotlib", "jinja2", "dask", "rich"}
ENGINE = {"numpy", "scipy", "polars", "narwhals"}


def python(*arguments, **more):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **more)


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["-c", "import lineal"], HEAVY | ENGINE | {"typer"}),
        (["-m", "lineal", "--help"], HEAVY | ENGINE),
        (["-m", "lineal", *FIT, "--save", "m.json"], HEAVY),
    ],
)
def test_nothing_heavy_is_loaded(arguments, unwanted):
    done = python("-X", "importtime", *arguments, check=True)
    loaded = {
        line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()
    }
    assert "lineal" in loaded
    assert not loaded & unwanted


@pytest.mark.parametrize("line", [["fit", "-", FIT[2], "--save"], ["predict", "m.json", "-", "-o"]])
def test_a_file_redirected_to_standard_input_is_not_overwritten(run, line):
    run(*FIT, "--save", "m.json")
    with Path("loans.csv").open() as file:
        done = python("-m", "lineal", *line, "loans.csv", stdin=file)
    message = "Error: 'loans.csv' is an input. Choose another name for the output.\n"
    assert (done.returncode, done.stderr) == (2, message)


@pytest.mark.parametrize("command", [["predict", "m.json", "loans.csv"], ["show", "m.json"]])
def test_a_closed_pipe_ends_quietly(run, command):
    run(*FIT, "--save", "m.json")
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        line = [sys.executable, "-m", "lineal", *command]
        done = subprocess.run(line, stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")


BAR = """
import sys, time
from lineal.cli import progress
from lineal.runtime.progress import report
progress.DELAY = {delay}
with progress.progress_bar("Fitting"):
    report("Reading [/rows]", 1, 4)
    while {delay} == 0 and "rich" not in sys.modules:
        time.sleep(0.01)
print("rich" in sys.modules)
"""


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="there are no pseudo-terminals here")
@pytest.mark.parametrize("delay", [0, 600])
def test_a_terminal_gets_a_bar_only_after_the_delay(delay):
    screen, terminal = os.openpty()
    command = [sys.executable, "-c", BAR.format(delay=delay)]
    out = subprocess.check_output(command, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.write(terminal, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert out.strip() == str(not delay).encode()
    assert (b"Reading [/rows]" in shown and b"25%" in shown) if not delay else shown == b"end"
