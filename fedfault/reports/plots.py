"""Plots as SVG, to go inside a page."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedfault.diagnosis.metrics import Event, RoundMetrics, Validation
from fedfault.reports.document import Plot

BLUE, GREY = "#1c5d99", "#8a94a0"


class Drawing:
    def __init__(self, axes: Axes) -> None:
        self.axes = axes
        self.svg = ""


@contextmanager
def drawing(x_label: str, y_label: str) -> Iterator[Drawing]:
    """Axes to draw on; after the block, `svg` holds the picture."""
    with matplotlib.rc_context():
        matplotlib.rcParams["svg.fonttype"] = "none"
        matplotlib.rcParams["svg.hashsalt"] = y_label  # the same picture gives the same text
        matplotlib.rcParams["text.parse_math"] = False  # a label's $ is a dollar sign
        figure = Figure(figsize=(4.6, 3.1))
        axes = figure.add_axes((0.14, 0.16, 0.83, 0.8), xlabel=x_label, ylabel=y_label)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e6e9ed")
        result = Drawing(axes)
        yield result
        text = io.StringIO()
        blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(text, format="svg", metadata=blank, bbox_inches="tight")
        result.svg = text.getvalue()[text.getvalue().index("<svg") :]


def learning_curves(rounds: Sequence[RoundMetrics]) -> list[str]:
    curves = {
        "Macro-F1 on held-out windows": [each.macro_f1 for each in rounds],
        "Training loss": [each.loss for each in rounds],
    }
    pictures = []
    for label, values in curves.items():
        if sum(value is not None for value in values) > 1:
            with drawing("Round", label) as plot:
                plot.axes.plot([each.round for each in rounds], np.array(values, float), color=BLUE)
                plot.axes.set_ylim(0, 1.02 if "F1" in label else None)
                plot.axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            pictures.append(plot.svg)
    return pictures


def reliability(validation: Validation) -> str:
    counts = np.array(validation.reliability)
    windows = counts.sum(1)
    filled = np.flatnonzero(windows)
    confidence, right = (filled + 0.5) / len(counts), counts[filled, 1] / windows[filled]
    with drawing("Stated confidence", "Share of verdicts that were right") as plot:
        plot.axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
        plot.axes.plot(confidence, right, color=BLUE, linewidth=1)
        sizes = 12 + 250 * windows[filled] / windows.sum()
        plot.axes.scatter(confidence, right, sizes, color=BLUE, zorder=3, clip_on=False)
        plot.axes.set(xlim=(0, 1), ylim=(0, 1.02))
    return plot.svg


def colour_of(number: int) -> tuple[float, float, float, float]:
    """Ten strong colours, then their pale forms."""
    return matplotlib.colormaps["tab20"](2 * (number % 10) + number // 10 % 2)


def timeline(events: Sequence[Event], rounds: int) -> str:
    """A row for each node that something befell. Events of one round stand side by side."""
    nodes, seen = list(dict.fromkeys(each.node for each in events)), Counter[tuple[str, int]]()
    kinds = list(dict.fromkeys(each.kind for each in events))
    with drawing("Round", "") as picture:
        axes, legend = picture.axes, {}
        for each in events:
            x, colour = (
                each.round + 0.16 * seen[each.node, each.round],
                colour_of(kinds.index(each.kind)),
            )
            legend[each.kind] = axes.scatter(x, nodes.index(each.node), color=colour, zorder=3)
            seen[each.node, each.round] += 1
        axes.set_yticks(range(len(nodes)), nodes)
        axes.set(xlim=(0.5, rounds + 1), ylim=(len(nodes) - 0.5, -0.5))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        legend_below(axes, legend)
    return picture.svg


def lines(plot: Plot) -> str:
    with drawing(plot.x_label, plot.y_label) as picture:
        axes, legend = picture.axes, {}
        for line in plot.lines:
            runs, colour = np.array(line.runs), colour_of(line.colour)
            [legend[line.label]] = axes.plot(
                line.x,
                runs.mean(0),
                color=colour,
                linestyle="--" if line.dashed else "-",
                linewidth=0.6 if line.thin else 1.6,
                alpha=0.6 if line.thin else 1,
                marker="o" if len(line.x) < 6 else "",
            )
            if not line.thin:
                axes.fill_between(line.x, runs.min(0), runs.max(0), color=colour, alpha=0.12, lw=0)
        axes.set_ylim(0, 1.02)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        legend_below(axes, legend)
    return picture.svg


def legend_below(axes: Axes, entries: Mapping[str, Artist]) -> None:
    style = {"bbox_to_anchor": (0.5, -0.2), "fontsize": 8, "ncols": 3, "frameon": False}
    axes.legend(entries.values(), entries, loc="upper center", **style)
