"""Classifying the errors of a write."""

from collections.abc import Iterator
from contextlib import contextmanager

from olmkit.errors import OlmkitError
from olmkit.kube.errors import ApiError, ClusterError, ConflictError, NotFoundError, NotServedError
from olmkit.kube.transport import is_transient


def is_race(error: Exception) -> bool:
    """Whether someone else changed or deleted something first, which the cache will soon show."""
    if isinstance(error, NotServedError):
        return False
    return isinstance(error, ConflictError | NotFoundError) or "being terminated" in str(error)


def is_permanent(error: OlmkitError) -> bool:
    """Whether the object is at fault, so that the same write would fail again."""
    if isinstance(error, ApiError):
        return not (is_race(error) or is_transient(error))
    return not isinstance(error, ClusterError)


@contextmanager
def prefixed(context: str) -> Iterator[None]:
    """Prefix an API error's message with what was being done, and keep its type."""
    try:
        yield
    except ApiError as error:
        error.args = (f"{context}: {error}",)
        raise
