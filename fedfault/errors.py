"""The failures that users are shown without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """Bad input. The message names the file, the place and the mend."""


class RunError(Exception):
    """A run that failed for another reason than its input."""


class Refusal(Exception):
    """A request or an envelope that a node turns down. The text is fit for the cloud to read."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The mend for a name that is not among `choices`."""
    known = sorted(choices)
    if nearest := get_close_matches(word.lower(), known, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(known)}."


def describe(error: Exception) -> str:
    """An error as one message for the user."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Check the path, its permissions and its disk."
    return str(error)


def printable(text: str) -> str:
    """Users' text less the control characters that a terminal would obey."""
    return "".join(each if each.isprintable() or each == "\n" else "?" for each in text)
