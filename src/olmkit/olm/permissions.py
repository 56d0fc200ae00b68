"""Asking the cluster what the user may do, so that no command stops halfway for lack of a right."""

from collections.abc import Iterable, Sequence

from olmkit import tasks
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.objects import Kind, dig

Need = tuple[str, Kind, str]
"""A verb, a kind and a namespace."""

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_EVERYTHING: Need = ("*", Kind("*/*", "*", "*"), "")


async def require(client: Client, needs: Iterable[Need], *, to: str) -> None:
    if await _allowed(client, _EVERYTHING):
        return
    needs = list(dict.fromkeys(needs))
    answers = await tasks.gather(*(_allowed(client, need) for need in needs))
    lacking = [
        f"may not {verb} {kind.resource}" + (f" in {namespace}" if namespace else "")
        for (verb, kind, namespace), allowed in zip(needs, answers, strict=True)
        if not allowed
    ]
    if lacking:
        raise OlmkitError.of(denied(to, lacking))


def denied(to: str, evidence: Sequence[str]) -> Finding:
    return Finding(
        "olm-permission-denied",
        "error",
        f"this user lacks the permissions to {to}",
        evidence=evidence,
        fix="Use a context whose user is a cluster-admin.",
    )


async def _allowed(client: Client, need: Need) -> bool:
    verb, kind, namespace = need
    asked = {"verb": verb, "group": kind.group, "resource": kind.plural, "namespace": namespace}
    review = await client.request("POST", _REVIEWS, body={"spec": {"resourceAttributes": asked}})
    return bool(dig(review, "status", "allowed"))
