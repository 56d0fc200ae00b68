"""Reading what containers have written."""

from contextlib import suppress

from olmkit.diagnosis.pods import container_statuses
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError
from olmkit.objects import Object, dig, name_of, namespace_of, uid_of
from olmkit.testing.local.container import main_container
from olmkit.testing.running.operator import LOG_LINES


async def tail(
    client: Client, pod: Object, container: str = "", *, ended: bool = False
) -> list[str]:
    """The end of a container's log. With `ended`, that of its last run that has ended."""
    container = container or main_container(pod)["name"]
    # The kubelet may restart the container at any moment, so its log is sought in both places.
    statuses = (it for it in container_statuses(pod) if it["name"] == container)
    has_earlier = any(it.get("restartCount") and "terminated" not in it["state"] for it in statuses)
    for previous in (has_earlier, not has_earlier) if ended else (False,):
        query = {"tailLines": LOG_LINES, "container": container, "previous": str(previous).lower()}
        lines = await _read(client, pod, query)
        if lines and not lines[0].startswith("unable to retrieve container logs"):
            return lines
    return []


class Output:
    """The lines that the running containers of pods have gained since they were last read."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._read_until: dict[tuple[str, str], str] = {}

    async def new_lines(self, pod: Object) -> list[str]:
        found = []
        for status in (it for it in container_statuses(pod) if dig(it, "state", "running")):
            key = uid_of(pod), status["name"]
            last = self._read_until.get(key, "")
            query = {"container": status["name"], "timestamps": "true", "sinceTime": last or None}
            # `sinceTime` is rounded down to a second, and timestamps sort as text.
            lines = (line.partition(" ") for line in await _read(self._client, pod, query))
            for stamp, _, text in (it for it in lines if it[0] > last and it[0][:1].isdigit()):
                self._read_until[key] = stamp
                found.append(text)
        return found


async def _read(client: Client, pod: Object, query: Object) -> list[str]:
    path = client.path(kinds.POD, name_of(pod), namespace_of(pod), "log")
    with suppress(ApiError):  # the container has not started, or has just gone
        text = await client.using(retry_timeout=0).text(path, query=query)
        return [line for line in text.split("\n") if line.strip()]
    return []
