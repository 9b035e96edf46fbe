"""The run folder: its files, its format's version, and who may write to it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fedfault.codec import Payload
from fedfault.diagnosis.metrics import Metrics
from fedfault.diagnosis.model import Model
from fedfault.errors import InputError
from fedfault.storage import require_empty, write_atomically

RUN_FORMAT = 2  # covers every file in the folder. 1 only lacks keys, and is read as it is
AGREEMENT = "agreement.safetensors"


class RunRecord(Payload):
    """run.json. It is written first, and its status changes last."""

    format: int = RUN_FORMAT
    status: Literal["training", "complete"] = "training"
    created: str
    seed: int
    recipe: dict[str, Any]  # as asked for; recipe.toml adds what the sites agreed
    versions: dict[str, str]
    extends: str = ""  # the run whose specialists it keeps


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def is_run(self) -> bool:
        return (self.path / "run.json").is_file()

    def require_unused(self) -> None:
        if self.is_run():
            raise InputError(
                f"{self.path}: already holds a run. Choose another --out, or continue it with "
                "--resume."
            )
        require_empty(self.path)

    def record(self) -> RunRecord:
        if not self.is_run():
            raise InputError(
                f"{self.path}: not a run folder, as it has no run.json. "
                "Give the folder that `fedfault train --out` wrote."
            )
        return self._read("run.json", self._parse_record)

    def require_complete(self) -> None:
        if self.record().status != "complete":
            raise InputError(
                f"{self.path}: this run has not finished. Finish it with `fedfault train --resume`."
            )

    def model(self) -> Model:
        return self._read("model.safetensors", Model.from_bytes)

    def metrics(self) -> Metrics:
        return self._read("metrics.json", Metrics.model_validate_json)

    @property
    def site_state(self) -> Path:
        """Where simulated sites keep their state, so that the folder holds all that resumes it."""
        return self.path / "sites"

    def of_member(self, number: int) -> RunFolder:
        """Where a member's checkpoints are; the first is number 1."""
        return RunFolder(self.path / "members" / str(number)) if number > 1 else self

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.path.glob("checkpoints/round-*.safetensors"))

    def read_checkpoint[T](self, file: Path, parse: Callable[[bytes], T]) -> T:
        return self._read(file.relative_to(self.path), parse, "Delete it to resume from before it.")

    def agreement[T](self, parse: Callable[[bytes], T]) -> T | None:
        """Of a run under masks, which is bound to it even before its first checkpoint."""
        return self._read(AGREEMENT, parse) if (self.path / AGREEMENT).exists() else None

    def write_checkpoint(self, number: int, checkpoint: Payload) -> None:
        self.write(f"checkpoints/round-{number:05}.safetensors", checkpoint.to_bytes())

    def write_record(self, record: RunRecord) -> None:
        self.write("run.json", record.model_dump_json(indent=2))

    def finish(self, model: Model, metrics: Metrics) -> None:
        self.write("model.safetensors", model.to_bytes())
        self.write("metrics.json", metrics.model_dump_json(indent=2))
        self.write_record(self.record().model_copy(update={"status": "complete"}))

    def write(self, name: str, content: bytes | str) -> Path:
        write_atomically(self.path / name, content)
        return self.path / name

    def _parse_record(self, data: bytes) -> RunRecord:
        stated = json.loads(data)
        if isinstance(stated, dict) and stated.get("format", 1) not in (1, RUN_FORMAT):
            raise InputError(
                f"{self.path}: has format {stated['format']}, and this fedfault reads up to "
                f"{RUN_FORMAT}. Upgrade fedfault."
            )
        return RunRecord.model_validate(stated)

    def _read[T](
        self, name: str | Path, parse: Callable[[bytes], T], mend: str = "Copy the run again."
    ) -> T:
        try:
            return parse((self.path / name).read_bytes())
        except (FileNotFoundError, ValueError) as error:
            raise InputError(f"{self.path / name}: missing or damaged. {mend}") from error
