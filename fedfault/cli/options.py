"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Option

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Out = Annotated[Path, Option(metavar="RUN", help="A new folder for the run.")]
Strategy = Annotated[
    str | None, Option(metavar="NAME|FILE", help="A recipe, such as exact or fedavg.")
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a recipe key. Repeatable."),
]
Seed = Annotated[int | None, Option(min=0, show_default="0")]
Resume = Annotated[bool, Option("--resume", help="Go on from the last checkpoint.")]
Extend = Annotated[
    Path | None, Option(metavar="RUN", help="Add the new classes to this run of specialists.")
]
