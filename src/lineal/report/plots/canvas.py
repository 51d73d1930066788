"""Figures in one style, made without pyplot's global state."""

import textwrap
from collections.abc import Sequence
from io import BytesIO
from typing import Any

from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from lineal.report.scene import Predictor
from lineal.runtime.errors import printable

INK, GREY, FAINT = "#22303c", "#6b7785", "#e6e9ed"
COLOURS = ("#1f6fb2", "#d9622b", "#2a9d78", "#a4569f", "#c9a227", "#4db3d9", "#8c5a3c", "#d1477a")
COLOURS += ("#66707a", "#86a838")  # type: ignore[assignment]
BLUE, ORANGE = COLOURS[:2]


class Plot(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := BytesIO(), format="png")
        return image.getvalue()


class _Ticks(ScalarFormatter):
    """250k and 1.5M, in place of many zeros or a multiplier in the corner."""

    def format_ticks(self, values: Any) -> list[str]:
        self.set_useOffset(False)
        self.set_powerlimits((-5, 13))
        labels, top = super().format_ticks(values), max(map(abs, values), default=0)
        unit, mark = (1e9, "bn") if top >= 1e9 else (1e6, "M") if top >= 1e6 else (1e3, "k")
        short = [self.fix_minus(f"{value / unit:.10g}{mark}") if value else "0" for value in values]
        return short if 2e4 <= top < 1e13 else labels


def canvas(
    title: str,
    caption: str = "",
    panels: int = 1,
    across: int = 3,
    size: tuple[float, float] = (6.4, 4.4),
    **shared: Any,
) -> tuple[Plot, list[Axes]]:
    figure = Plot(size, dpi=110, layout="constrained")
    figure.suptitle(title, x=0.012, ha="left", color=INK, fontsize=12, fontweight="bold")
    if caption := textwrap.fill(caption.strip(), int(15 * size[0])):
        figure.supxlabel(caption, x=0.012, ha="left", color=GREY, fontsize=8.5)
    across = min(across, panels)
    grid = figure.subplots(-(-panels // across), across, squeeze=False, **shared).ravel()
    for spare in grid[panels:]:
        spare.remove()
    for ax in grid[:panels]:
        ax.spines[["top", "right"]].set_visible(False)
        ax.spines[:].set_color(GREY)
        ax.tick_params(color=GREY, labelcolor=INK, labelsize=9)
        ax.grid(color=FAINT, linewidth=0.7)
        ax.xaxis.set_major_formatter(_Ticks())
        ax.yaxis.set_major_formatter(_Ticks())
        ax.locator_params("x", nbins=7)
        ax.set_axisbelow(True)
    return figure, list(grid[:panels])


def plain(text: object, longest: int = 40) -> str:
    """Users' text as a label: short, and with no dollar sign read as mathematics."""
    text = printable(str(text))
    if len(text) > longest:  # The end is kept, since it often tells levels apart.
        text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    return text.replace("$", r"\$")


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[Any], title: Any = None) -> None:
    """Beside the plot, where it hides nothing. Past ten, colours repeat and it would mislead."""
    if 0 < len(handles) <= len(COLOURS):
        labels = [f" {plain(name, 30)}" for name in names]  # A leading _ would hide an entry.
        figure: Any = ax.figure
        figure.set_figwidth(figure.get_figwidth() + 0.08 * max(0, max(map(len, labels)) - 12))
        heading = None if title is None else plain(title, 24)
        style = {"frameon": False, "fontsize": 9, "title_fontsize": 9, "alignment": "left"}
        figure.legend(handles, labels, title=heading, loc="outside right center", **style)


def label_axis(axis: Any, predictor: Predictor) -> None:
    axis.set_label_text(plain(predictor.name))
    if predictor.kind == "date":
        axis.set_major_locator(AutoDateLocator(minticks=2, maxticks=6))
        axis.set_major_formatter(ConciseDateFormatter(axis.get_major_locator()))
    else:
        axis.get_major_locator().set_params(nbins=5)


def points(ax: Axes, x: Any, y: Any, color: Any = GREY, among: int = 0) -> Any:
    """Marks that get smaller and fainter as they get more."""
    count = max(len(x), among)
    size, alpha = (26, 0.8) if count < 100 else (13, 0.55) if count < 1500 else (6, 0.35)
    return ax.scatter(x, y, size, color=color, alpha=alpha, linewidths=0, rasterized=len(x) > 1000)
