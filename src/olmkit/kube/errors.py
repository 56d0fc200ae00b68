"""How a request to the API server can fail."""

from olmkit.errors import OlmkitError
from olmkit.objects import Object, dig


class ClusterError(OlmkitError):
    """A request failed, after any retries."""


class UnreachableError(ClusterError):
    """The API server gave no answer."""


class ApiError(ClusterError):
    """The API server refused. `body` is its Status, and the message is its own."""

    def __init__(self, status: int, message: str, body: Object | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.body = body or {}
        self.causes: list[Object] = dig(self.body, "details", "causes", default=[])


class ForbiddenError(ApiError):
    """Authorization or admission said no."""


class ConflictError(ApiError):
    """The object exists already, or has changed since it was read."""


class NotFoundError(ApiError):
    """The object, or its namespace, does not exist."""


class NotServedError(NotFoundError):
    """The cluster does not serve the kind."""
