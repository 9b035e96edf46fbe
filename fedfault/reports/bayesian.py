"""A Bayesian model's findings as sections, for a run's report and for a study."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedfault.codec import Array
from fedfault.diagnosis.beliefs import BayesianMetrics, ChannelImportance, Hop, Interval, Roc
from fedfault.models.bayesian.gaussians import PRIOR_VARIANCE
from fedfault.models.bayesian.layers import NAMES, Layers
from fedfault.models.bayesian.posterior import Posterior
from fedfault.reports import plots
from fedfault.reports.document import Line, Picture, Plot, Section, Table
from fedfault.reports.findings import figure

_MOST_LINES = 10  # in one plot


def sections(found: BayesianMetrics, posterior: Posterior | None, whose: str) -> list[Section]:
    """`whose` names the site that the posterior belongs to, if it is not the federation's."""
    curves = [
        Line(site, range(1, len(curve) + 1), [curve], colour)
        for colour, (site, curve) in enumerate([*found.accuracy_by_epoch.items()][:_MOST_LINES])
    ]
    every = [
        Section(
            "Which sensor says so",
            "Evidence: a channel's share of what the first layer has learnt, weighted by what it "
            "adds to the right class's score. Algorithm 1: its share of the classes whose largest "
            "weights lead back to it. Permutation, as a check: how far the true class's "
            "probability falls when the channel is shuffled among a site's held-out windows. "
            "Channels that tell the same story each lose little by that.",
            channel_table(found.channels),
        ),
        Section(
            "How sure the model is",
            "On held-out windows, before calibration. Each class against the rest; and for each "
            "class's windows, the mean probability given to it, within its mean 95 % interval.",
            Table(["Class", "AUC"], [[k, f"{roc.auc:.3f}"] for k, roc in found.roc.items()]),
            pictures=[roc_plot("ROC", found.roc), interval_plot("Intervals", found.intervals)],
        )
        if found.roc
        else None,
        Section(
            "Accuracy by epoch",
            f"Of each site's own copy on its held-out windows, over all its visits; the first "
            f"{_MOST_LINES} sites.",
            plots=[Plot("By site", "Epoch", "Accuracy", curves)],
        )
        if curves
        else None,
        weights_section(layer_maps(posterior), whose) if posterior else None,
        Section("Bytes passed per hop", "Sealed from site to site.", hop_table(found.hops))
        if found.hops
        else None,
    ]
    return [section for section in every if section]


def channel_table(channels: Sequence[ChannelImportance]) -> Table:
    passing = any(each.passed for each in channels)
    return Table(
        ["Channel", "Evidence", "Algorithm 1", "Permutation", *["Passed on"] * passing],
        [
            [each.name, *map(figure, (each.evidence, each.published, each.permutation))]
            + ["yes" if each.passed else "no"] * passing
            for each in sorted(channels, key=lambda each: -each.evidence)
        ],
    )


def hop_table(hops: Sequence[Hop]) -> Table:
    laps: dict[tuple[int, int], int] = {}
    for hop in hops:
        laps[hop.lap, hop.bytes] = laps.get((hop.lap, hop.bytes), 0) + 1
    rows = [[lap, count, f"{size:,}"] for (lap, size), count in laps.items()]
    return Table(["Lap", "Hops", "Bytes each"], rows)


def roc_plot(title: str, curves: Mapping[str, Roc]) -> Picture:
    with plots.drawing("False alarms", "Hits") as picture:
        drawn = [picture.axes.plot(c.false_alarms, c.hits, lw=1.2)[0] for c in curves.values()]
        picture.axes.set(xlim=(-0.01, 1), ylim=(0, 1.02))
        plots.legend_below(picture.axes, dict(zip(curves, drawn, strict=True)))
    return Picture(title, picture.svg)


def interval_plot(title: str, intervals: Mapping[str, Interval]) -> Picture:
    with plots.drawing("Probability of the true class", "") as picture:
        rows, spans = range(len(intervals)), intervals.values()
        lows, highs = [each.low for each in spans], [each.high for each in spans]
        picture.axes.hlines(rows, lows, highs, color=plots.BLUE)
        picture.axes.scatter([each.mean for each in spans], rows, color=plots.BLUE, zorder=3)
        picture.axes.set_yticks(rows, list(intervals))
        picture.axes.set(xlim=(0, 1.02), ylim=(len(rows) - 0.5, -0.5))
    return Picture(title, picture.svg)


def layer_maps(posterior: Posterior) -> dict[str, Array]:
    """Each layer's means and variances, as its outputs by its inputs' positions, input by input."""
    layers = Layers(posterior.architecture)
    return {
        f"{name}: {kind}s": layers.kernels(values)[n]
        .swapaxes(1, 2)
        .reshape(layers.shapes[n][0], -1)
        for n, name in enumerate(NAMES)
        for kind, values in posterior.weights
    }


def weights_section(maps: Mapping[str, Array], whose: str) -> Section:
    pictures = []
    for title, values in maps.items():
        with plots.drawing("Input, and position within it", "Output") as picture:
            signed, top = title.endswith("means"), float(np.abs(values).max())
            image = picture.axes.imshow(
                values,
                "RdBu_r" if signed else "viridis",
                vmin=-top if signed else 0,
                vmax=top if signed else PRIOR_VARIANCE,
                aspect="auto",
                interpolation="none",
            )
            picture.axes.grid(False)
            picture.axes.locator_params(integer=True)
            picture.axes.figure.colorbar(image)
        pictures.append(Picture(title, picture.svg))
    note = "A weight that the data never touched has a variance near the prior's, which is 1."
    return Section(f"The weights{f' of {whose}' if whose else ''}", note, pictures=pictures)
