"""The one error that users are meant to read."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A file, setting or folder cannot be used. The message names the place and the fix."""


class NothingToLearn(InputError):
    """The data is understood, and holds too few differences in outcome to train on."""


@contextmanager
def fixed_shape(place: object, advice: str) -> Iterator[None]:
    """For reading data whose shape someone else has published: any misstep means that it has another."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{place}: something is missing or malformed ({error!s:.80}). {advice}") from None


def listing(names: Iterable[object], most: int = 8) -> str:
    """The first few names for a message, with a count of the rest."""
    shown = [str(name) for name in names]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest or "none"


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the choices, with the nearest one suggested."""
    known = list(known)
    near = get_close_matches(str(name), known, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    return InputError(f"Unknown {what} {name!r}.{hint} Choose from: {listing(known, 40)}.")


class NotUnderstood(InputError):
    """A whole file holds no rollouts in any known form."""
