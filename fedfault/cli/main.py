"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import io
import logging
import signal
import sys
from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import fedfault
from fedfault.cli import hosts
from fedfault.cli.options import AsJson, Extend, Out, Resume, Seed, Settings, Strategy
from fedfault.errors import InputError, RunError, describe, printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

RunFolder = Annotated[Path, Argument(metavar="RUN", help="A folder that `train` wrote.")]
SampleRate = Annotated[float | None, Option(min=0, help="In Hz, where no manifest gives it.")]
Rpm = Annotated[
    float | None, Option(min=0, help="Shaft speed per minute, where no manifest gives it.")
]
Channels = Annotated[
    list[str] | None, Option(metavar="PATTERN", help="Read only these, such as '*DE*'. Repeatable.")
]
Site = Annotated[str, Option(help="For a run with a model, or an alignment, per site.")]
Condition = Annotated[str, Option(help="For a run that aligns by condition.")]


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fedfault {fedfault.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Federated machine-fault diagnosis: plants share a model, never their recordings."""


@app.command()
def demo(
    out: Annotated[Path | None, Option(help="A new folder.", show_default="fedfault-demo")] = None,
    machine: Annotated[str, Option(help="bearing, gearbox, motor or discharge.")] = "bearing",
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Make synthetic plants, federate them, diagnose new recordings and write the report."""
    from fedfault.cli import tables

    tables.show_demo(fedfault.demo(out, machine=machine, seed=seed))


@app.command()
def manifest(
    folder: Annotated[Path, Argument(help="The folder that holds the recordings.")],
    pattern: Annotated[str, Option(help="Such as '{site}/{label}_{rpm}rpm*.csv'.")],
    out: Annotated[Path | None, Option(show_default="FOLDER/manifest.csv")] = None,
    sample_rate: Annotated[float | None, Option(min=0, help="In Hz, for every row.")] = None,
    site: Annotated[str | None, Option(help="The site of every row.")] = None,
) -> None:
    """Write a manifest from file names, and print its path."""
    print(fedfault.manifest(folder, pattern, out=out, sample_rate=sample_rate, site=site))


@app.command()
def inspect(
    file: Annotated[Path, Argument(help="A recording or a manifest.")],
    as_json: AsJson = False,
    channels: Channels = None,
    plot: Annotated[bool, Option("--plot", help="Draw waveform and spectra.")] = False,
    out: Annotated[Path | None, Option(help="The picture.", show_default="FILE's name.png")] = None,
    sample_rate: SampleRate = None,
) -> None:
    """Show how a recording is read, or check a manifest before training."""
    from fedfault.cli import tables

    picture = out or (Path(f"{file.name}.png") if plot else None)
    summary = fedfault.inspect(file, channels=channels or (), plot=picture, sample_rate=sample_rate)
    if picture:
        print(f"Picture: {printable(str(picture))}", file=sys.stderr)
    if as_json:
        print(summary.model_dump_json(indent=2))
    else:
        tables.show_summary(summary)


@app.command()
def train(
    manifest: Annotated[Path, Argument(help="A table with path, label and site columns.")],
    out: Out,
    strategy: Strategy = None,
    settings: Settings = None,
    seed: Seed = None,
    engine: Annotated[str, Option(metavar="local|ray", help="In-process, or on Ray.")] = "local",
    resume: Resume = False,
    extend: Extend = None,
    queues: Annotated[
        list[Path] | None,
        Option("--queue", metavar="DIR", help="Add a monitor's labelled windows. Repeatable."),
    ] = None,
) -> None:
    """Federate the manifest's sites on this machine."""
    from fedfault.cli import tables

    try:
        run = fedfault.train(
            manifest,
            out,
            strategy=strategy,
            settings=settings or (),
            seed=seed,
            engine=engine,
            resume=resume,
            extend=extend,
            queues=queues or (),
        )
    except KeyboardInterrupt:
        print("Interrupted. Add --resume to go on from the last round.", file=sys.stderr)
        raise
    tables.show_run(run)


@app.command()
def predict(
    run: RunFolder,
    files: Annotated[list[Path], Argument(metavar="FILE...|MANIFEST", help="What to diagnose.")],
    output: Annotated[Format, Option("--format")] = Format.table,
    sample_rate: SampleRate = None,
    rpm: Rpm = None,
    channels: Channels = None,
    site: Site = "",
    condition: Condition = "",
) -> None:
    """Diagnose recordings: one verdict per file or manifest row."""
    from fedfault.cli import tables

    verdicts = fedfault.predict(
        run,
        files,
        sample_rate=sample_rate,
        rpm=rpm,
        channels=channels or (),
        site=site,
        condition=condition,
    )
    tables.show_verdicts(verdicts, output)


@app.command()
def evaluate(
    run: RunFolder,
    manifest: Annotated[Path, Argument(help="A table with path and label columns.")],
    as_json: AsJson = False,
    sample_rate: SampleRate = None,
    rpm: Rpm = None,
) -> None:
    """Score a run on labelled recordings."""
    from fedfault.cli import tables

    evaluation = fedfault.evaluate(run, manifest, sample_rate=sample_rate, rpm=rpm)
    if as_json:
        print(evaluation.model_dump_json(indent=2))
    else:
        tables.show_evaluation(evaluation)


@app.command()
def drift(
    reference: Annotated[Path, Argument(help="A recording or a manifest, as things were.")],
    current: Annotated[Path, Argument(help="Likewise, as they are now.")],
    as_json: AsJson = False,
    threshold: Annotated[
        float | None, Option(help="A fixed one.", show_default="calibrated")
    ] = None,
    sample_rate: SampleRate = None,
    rpm: Rpm = None,
    channels: Channels = None,
) -> None:
    """Say whether a machine has changed, and in which channels and bands."""
    from fedfault.cli import live

    found = fedfault.drift(
        reference,
        current,
        threshold=threshold,
        sample_rate=sample_rate,
        rpm=rpm,
        channels=channels or (),
    )
    if as_json:
        print(found.model_dump_json(indent=2))
    else:
        live.show_drift(found)


@app.command()
def monitor(
    run: RunFolder,
    source: Annotated[str, Argument(help="A folder, or - for delimited rows on standard input.")],
    state: Annotated[
        Path | None, Option(metavar="DIR", help="For its memory and its queue.")
    ] = None,
    pattern: Annotated[str, Option(help="Such as '{machine}_{rpm}rpm*.wav'.")] = "",
    machine: Annotated[str, Option(help="If all is from one machine, its name.")] = "",
    alarm: Annotated[str, Option(metavar="K/N", help="K of the last N windows raise it.")] = "5/8",
    queue_mb: Annotated[float, Option(min=0, help="The most that the queue holds.")] = 500,
    once: Annotated[bool, Option("--once", help="Stop when the folder has been read.")] = False,
    renew: Annotated[bool, Option("--renew", help="Take new references for drift.")] = False,
    as_json: Annotated[bool, Option("--json", help="JSON lines even on a terminal.")] = False,
    sample_rate: SampleRate = None,
    rpm: Rpm = None,
    channels: Channels = None,
    site: Annotated[str, Option(help="This plant, as the manifests name it.")] = "",
    condition: Condition = "",
) -> None:
    """Diagnose a folder or standard input as data arrives, with alarms and drift."""
    from fedfault.cli import live

    table = sys.stdout.isatty() and not as_json
    events = fedfault.monitor(
        run, source, state=state, machine=machine, pattern=pattern, alarm=alarm, queue_mb=queue_mb,
        once=once, renew=renew, sample_rate=sample_rate, rpm=rpm, channels=channels or (),
        site=site, condition=condition, standing=table,
    )  # fmt: skip
    with closing(events):
        (live.show_live if table else live.print_lines)(events)


@app.command()
def study(
    name: Annotated[
        str,
        Argument(
            help="strategies, models, stackers, similarity, bayesian, drift or heterogeneity."
        ),
    ],
    manifest: Annotated[Path, Argument(help="A table with path, label and site columns.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder, or one to continue.")],
    test: Annotated[Path | None, Option(metavar="MANIFEST", help="Score on these rows.")] = None,
    only: Annotated[
        str,
        Option(metavar="A,B", help="These methods or scenarios.", show_default="all"),
    ] = "",
    strategy: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE",
            help="What trains the networks.",
            show_default="fedavg; for stackers, specialists",
        ),
    ] = None,
    settings: Settings = None,
    seeds: Annotated[int, Option(min=1)] = 3,
    sites: Annotated[
        str, Option(metavar="RATIO|manifest", help="For bayesian.", show_default="2:1:1")
    ] = "",
    jobs: Annotated[int | None, Option(min=1, help="Trials at once.", show_default="cores")] = None,
) -> None:
    """Compare methods fairly on your recordings."""
    from fedfault.cli import tables

    result = fedfault.study(
        name,
        manifest,
        out,
        test=test,
        strategy=strategy,
        settings=settings or (),
        only=only.replace(",", " ").split(),
        seeds=seeds,
        sites=sites,
        jobs=jobs,
    )
    tables.show_study(result)


@app.command()
def report(run: RunFolder) -> None:
    """Draw report.html from a run folder, and print its path."""
    print(fedfault.report(run))


@app.command()
def export(
    run: RunFolder,
    out: Annotated[Path | None, Option(show_default="RUN/model.onnx")] = None,
    site: Site = "",
    condition: Condition = "",
) -> None:
    """Write the model as one ONNX file, and print its path."""
    print(fedfault.export(run, out, site=site, condition=condition))


for command in hosts.COMMANDS:
    app.command(rich_help_panel="Deployment")(command)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, as progress bars put their own in its place.
        print(printable(self.format(record)), file=sys.stderr)


def main() -> None:
    # Searching the libraries' objects for cycles, at import and at exit, would cost seconds.
    gc.set_threshold(50_000, 20, 20)
    atexit.register(gc.freeze)
    logging.getLogger("fedfault").addHandler(_Notices())
    logging.getLogger("fedfault").setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # names and labels need not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    # Leave through the `finally` blocks that stop Flower's processes.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        app()
    except (InputError, OSError, RunError) as error:
        print(f"Error: {printable(describe(error))}", file=sys.stderr)
        sys.exit(1 if isinstance(error, RunError) else 2)
