"""CRDs whose conversion webhook is gone."""

import re
from collections.abc import Iterator

from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.diagnosis.cause import SETTLED, Cause, quote
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.rules import plans
from olmkit.diagnosis.scope import Scope
from olmkit.findings.remedy import Comment, Step, disabled, patch
from olmkit.kube import kinds
from olmkit.objects import Object, condition, condition_holds, dig, name_of, namespace_of

_FAILURE = re.compile(r"conversion webhook for ([^/\s]+)/\S+ Kind=(\w+) failed")
_CRD_NAME = re.compile(r'(?:schema for|updating) "([^"]+)"')


def dead_webhook(cluster: Cluster) -> Iterator[Cause]:
    snapshot, victims = cluster.snapshot, _victims(cluster)
    crds = {name: kinds.CRD.new(name) for name in victims}
    crds |= {name_of(crd): crd for crd in snapshot.all(kinds.CRD) if service_of(crd)}
    for name, crd in crds.items():
        service, hurt = service_of(crd), victims.get(name, [])
        is_gone = bool(service) and snapshot.lacks(
            kinds.SERVICE, name_of(service), namespace_of(service)
        )
        if not is_gone and not hurt:
            continue
        owners = [
            csv
            for csv in cluster.csvs
            if any(c.get("name") == name for c in csvs.crds(csv, "owned"))
        ]
        # A bundle's CRD can name any Service. OLM points it at the real one as the CSV installs.
        is_installing = not all(map(_has_run, owners))
        if not hurt and (is_installing or not _converts(crd)):
            continue
        evidence = [quote(obj, said) for obj, said in hurt[:2]]
        if is_gone:
            evidence.insert(0, quote(service, "not found, and named by spec.conversion of the CRD"))
        failed_plans = [obj for obj, _ in hurt if olm.INSTALL_PLAN.matches(obj)]
        stop = patch(crd, spec={"conversion": {"strategy": "None", "webhook": None}})
        # An installed operator relies on the conversion, and without it would misread its data.
        is_needed = not failed_plans and any(map(_has_run, owners))
        steps: list[Step] = [
            Comment("Bring the webhook back or, if the versions share a schema, stop converting:"),
            disabled(stop) if is_needed else stop,
        ]
        reach = [scope for csv in owners for scope in cluster.reach_of(csv)]
        reach += [Scope(name_of(obj)) for obj, _ in hurt if kinds.NAMESPACE.matches(obj)]
        explains = [obj for obj, _ in hurt]
        for plan in failed_plans:
            steps += plans.retry(cluster, plan)
            reach += plans.reach_of(cluster, plan)
            explains += plans.stranded(cluster, plan)
        former = (label.removeprefix(keys.COMPONENT_PREFIX) for label in keys.components_of(crd))
        reach += [
            Scope(space, package) for package, _, space in (n.rpartition(".") for n in former)
        ]
        yield Cause(
            "dead-conversion-webhook",
            crd,
            f"{name} converts between its versions through a webhook that "
            f"{'is gone' if is_gone else 'does not answer'}, so its resources cannot be listed.",
            evidence,
            steps,
            reach or [Scope(namespace_of(service))],
            explains=[crd, *explains],
            lasting_after=SETTLED
            if failed_plans and (is_gone or plans.has_failed(failed_plans[0]))
            else None,
        )


def _victims(cluster: Cluster) -> dict[str, list[tuple[Object, str]]]:
    """The plans and namespaces that a failed conversion has stopped, by the name of the CRD."""
    complaints = [(plan, plans.complaint(plan)) for plan in plans.current(cluster)]
    complaints += [
        (namespace, condition(namespace, "NamespaceDeletionContentFailure").get("message", ""))
        for namespace in cluster.snapshot.all(kinds.NAMESPACE)
        if condition_holds(namespace, "NamespaceDeletionContentFailure")
    ]
    names = {
        (dig(crd, "spec", "group"), dig(crd, "spec", "names", "kind")): name_of(crd)
        for crd in cluster.snapshot.all(kinds.CRD)
    }
    found: dict[str, list[tuple[Object, str]]] = {}
    for obj, said in complaints:
        if failure := _FAILURE.search(said):
            named = _CRD_NAME.search(said)
            if name := names.get((failure[1], failure[2])) or (named and named[1]):
                found.setdefault(name, []).append((obj, said))
    return found


def service_of(crd: Object) -> Object:
    conversion = dig(crd, "spec", "conversion", default={})
    named = dig(conversion, "webhook", "clientConfig", "service")
    if conversion.get("strategy") != "Webhook" or not named:
        return {}
    return kinds.SERVICE.new(named.get("name", ""), named.get("namespace"))


def _has_run(csv: Object) -> bool:
    history = (csv.get("status", {}), *dig(csv, "status", "conditions", default=()))
    return any(entry.get("phase") == "Succeeded" for entry in history)


def _converts(crd: Object) -> bool:
    return len(dig(crd, "spec", "versions", default=())) > 1
