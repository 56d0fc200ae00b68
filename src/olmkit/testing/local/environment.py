"""The environment that a kubelet would give a container, for a process on this machine."""

import base64
import math
import re
from collections.abc import Mapping

from olmkit.api.pods import quantity
from olmkit.objects import Object, dig

LOOPBACK = "127.0.0.1"

Sources = Mapping[tuple[str, str], Object]
"""A namespace's ConfigMaps and Secrets, by kind and name."""

_REFERENCES = {"configMap": "ConfigMap", "secret": "Secret"}


def merge(inherited: Mapping[str, str], declared: Mapping[str, str]) -> dict[str, str]:
    """The container's variables over this machine's, except those that find local programs."""
    local = {name: inherited[name] for name in ("PATH", "HOME") if name in inherited}
    return {**inherited, **declared, **local}


def secret_values(sources: Sources) -> list[str]:
    """All that the Secrets hold, since the operator may also read them through the API."""
    secrets = (_data(sources, kind, name) for kind, name in sources if kind == "Secret")
    return [value for data in secrets for value in data.values()]


def declared(pod: Object, container: Object, sources: Sources) -> dict[str, str]:
    """The container's variables. One whose source does not exist is left unset."""
    variables: dict[str, str] = {}
    for item in container.get("envFrom") or ():
        for field, kind in _REFERENCES.items():
            data = _data(sources, kind, dig(item, f"{field}Ref", "name"))
            variables |= {item.get("prefix", "") + key: value for key, value in data.items()}
    for item in container.get("env") or ():
        if not item.get("valueFrom"):
            variables[item["name"]] = _expand(item.get("value", ""), variables)
        elif (value := _look_up(item["valueFrom"], pod, container, sources)) is not None:
            variables[item["name"]] = value
    # No environment can hold a NUL, which a binary Secret may.
    return {name: value for name, value in variables.items() if "\0" not in value}


def _expand(text: str, variables: Mapping[str, str]) -> str:
    """`$(NAME)` is an earlier variable if there is one, and `$$` is a dollar."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)",
        lambda match: "$" if match[0] == "$$" else variables.get(match[1], match[0]),
        text,
    )


def _look_up(origin: Object, pod: Object, container: Object, sources: Sources) -> str | None:
    if path := dig(origin, "fieldRef", "fieldPath"):
        return _field(pod, path)
    if reference := origin.get("resourceFieldRef"):
        named = {item["name"]: item for item in pod["spec"]["containers"]}
        return _resource(named.get(reference.get("containerName"), container), reference)
    for field, kind in _REFERENCES.items():
        if reference := origin.get(f"{field}KeyRef"):
            return _data(sources, kind, reference.get("name")).get(reference["key"])
    return None


def _field(pod: Object, path: str) -> str:
    if path.startswith(("status.podIP", "status.hostIP")):
        return LOOPBACK
    fields, _, key = path.removesuffix("']").partition("['")
    return str(dig(pod, *fields.split("."), *filter(None, [key]), default=""))


def _resource(container: Object, reference: Object) -> str | None:
    """A request or a limit, in units of the divisor. With no limit, the machine is the limit."""
    bound, _, name = reference["resource"].partition(".")
    amount = dig(container, "resources", bound, name, default="0" if bound == "requests" else None)
    if amount is None:
        return None
    divisor = quantity(reference.get("divisor", "1")) or 1
    return str(math.ceil((quantity(amount) or 0) / divisor))


def _data(sources: Sources, kind: str, name: str | None) -> dict[str, str]:
    data: dict[str, str] = dig(sources.get((kind, name or "")), "data", default={})
    if kind == "ConfigMap":
        return data
    return {
        key: base64.b64decode(text).decode(errors="surrogateescape") for key, text in data.items()
    }
