"""Manifest rows from file names, by a pattern such as `{site}/{label}_{rpm}rpm*.csv`."""

import re
from collections.abc import Sequence
from pathlib import Path

from fedfault.errors import InputError, suggest
from fedfault.signals.manifest import COLUMNS
from fedfault.signals.readers import READERS

_NUMBER = r"\d+(?:\.\d+)?"
_FIELDS = {name: "[^/]+" for name in COLUMNS if name != "path"} | dict.fromkeys(
    ("sample_rate", "rpm", "start", "stop", "scale", "arrives"), _NUMBER
)
_WILDCARDS = {"**/": "(?:[^/]+/)*", "*": "[^/]*?", "?": "[^/]"}


def match_files(folder: Path, pattern: str) -> tuple[dict[Path, dict[str, str]], list[Path]]:
    """The fields of each recording whose name fits, and the recordings whose names do not."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder. Give the folder that holds the recordings.")
    expression = compile_pattern(pattern)
    matched, unmatched = {}, []
    for file in sorted(folder.rglob("*")):
        name = file.relative_to(folder).as_posix()
        if file.suffix.lower() not in READERS or "/." in f"/{name}" or not file.is_file():
            continue
        if match := expression.fullmatch(name):
            matched[file] = match.groupdict()
        else:
            unmatched.append(file)
    if not matched:
        example = f" One is named {unmatched[0].relative_to(folder)}." if unmatched else ""
        raise InputError(
            f"{folder}: no recording fits the pattern '{pattern}'.{example} "
            "The pattern must cover the whole path below the folder."
        )
    return matched, unmatched


def compile_pattern(pattern: str, further: Sequence[str] = ()) -> re.Pattern[str]:
    fields = _FIELDS | dict.fromkeys(further, "[^/]+")
    parts: list[str] = []
    seen: set[str] = set()
    for token in re.findall(r"\{[^{}]*\}|\*\*/|.", pattern.replace("\\", "/")):
        name = token[1:-1]
        if token[0] != "{" or len(token) == 1:
            parts.append(_WILDCARDS.get(token) or re.escape(token))
        elif name not in fields:
            raise InputError(f"The pattern has an unknown field {token}. {suggest(name, fields)}")
        else:
            parts.append(f"(?P={name})" if name in seen else f"(?P<{name}>{fields[name]})")
            seen.add(name)
    return re.compile("".join(parts), re.IGNORECASE)
