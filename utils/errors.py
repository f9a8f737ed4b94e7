"""The errors that users are meant to see."""

import difflib
from collections.abc import Iterable


class DiffDyGError(ValueError):
    """A problem that the user can fix. Commands print its message without a traceback."""


class UnknownIdWarning(UserWarning):
    """A predictor was asked about an id that it has never seen, and scored it as a node without history."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> DiffDyGError:
    """An error for a misspelt name, with the likeliest correction."""
    by_lower = {choice.lower(): choice for choice in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1)
    hint = f" Did you mean {by_lower[close[0]]}?" if close else ""
    return DiffDyGError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(by_lower.values())}.")
