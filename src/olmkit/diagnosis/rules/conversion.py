"""CRDs whose conversion webhook is gone."""

import re
from collections.abc import Iterator

from olmkit.api import keys, v1
from olmkit.api import kinds as olm
from olmkit.diagnosis.cause import SETTLED, Cause, quote
from olmkit.diagnosis.cluster import Cluster, history, split_operator_name
from olmkit.diagnosis.rules import plans
from olmkit.diagnosis.scope import Scope
from olmkit.findings.remedy import Advice, Comment, Step, disabled, patch
from olmkit.kube import kinds
from olmkit.kube.kinds import NO_CONVERSION
from olmkit.objects import Object, condition, dig, name_of, namespace_of

_FAILURE = re.compile(r"conversion webhook for ([^/\s]+)/\S+ Kind=(\w+) failed")
_CRD_NAME = re.compile(r'(?:schema for|updating) "([^"]+)"')


def dead_webhook(cluster: Cluster) -> Iterator[Cause]:
    snapshot, by_crd = cluster.snapshot, _blocked_objects(cluster)
    crds = {name: kinds.CRD.new(name) for name in by_crd}
    crds |= {name_of(crd): crd for crd in snapshot.all(kinds.CRD) if service_of(crd)}
    for name, crd in crds.items():
        service, blocked = service_of(crd), by_crd.get(name, [])
        address = name_of(service), namespace_of(service)
        is_gone = bool(service) and snapshot.lacks(kinds.SERVICE, *address)
        if not is_gone and not blocked:
            continue
        owners = cluster.crd_owners(name)
        # A bundle's CRD can name any Service. OLM points it at the real one as the CSV installs.
        extension = snapshot.get(v1.CLUSTER_EXTENSION, v1.owner(crd))
        is_installing = not all(map(_has_run, owners))
        is_installing |= bool(extension) and not v1.installed_bundle(extension)
        if not blocked and (is_installing or len(dig(crd, "spec", "versions", default=())) < 2):
            continue
        evidence = [quote(obj, text) for obj, text in blocked[:2]]
        if is_gone:
            evidence.insert(0, quote(service, "not found, and named by spec.conversion of the CRD"))
        failed_plans = [obj for obj, _ in blocked if olm.INSTALL_PLAN.matches(obj)]
        stop = patch(crd, spec=NO_CONVERSION)
        # An installed operator relies on the conversion, and without it would misread its data.
        is_needed = extension or (not failed_plans and any(map(_has_run, owners)))
        steps: list[Step] = [
            Advice("Make the conversion webhook available again."),
            Comment("Or, if the versions share a schema, stop converting:"),
            disabled(stop) if is_needed else stop,
        ]
        blocks = [scope for csv in owners for scope in cluster.blocked_by(csv)]
        blocks += [Scope(name_of(obj)) for obj, _ in blocked if kinds.NAMESPACE.matches(obj)]
        explains = [obj for obj, _ in blocked]
        for plan in failed_plans:
            steps += plans.retry(cluster, plan)
            blocks += plans.blocked_by(cluster, plan)
            explains += plans.waiting_csvs(cluster, plan)
        for label in keys.components_of(crd):
            package, namespace = split_operator_name(label)
            blocks.append(Scope(namespace, package))
        is_final = failed_plans and (is_gone or plans.has_failed(failed_plans[0]))
        yield Cause(
            "dead-conversion-webhook",
            crd,
            f"{name} converts between its versions through a webhook that "
            f"{'is gone' if is_gone else 'does not answer'}, so its resources cannot be listed.",
            evidence,
            steps,
            blocks or [Scope(namespace_of(service))],
            explains=[crd, *explains],
            lasting_after=SETTLED if is_final else None,
        )


def _blocked_objects(cluster: Cluster) -> dict[str, list[tuple[Object, str]]]:
    """The plans and namespaces that a failed conversion has stopped, by the name of the CRD."""
    errors = [(plan, plans.error_message(plan)) for plan in plans.current(cluster)]
    for namespace in cluster.snapshot.all(kinds.NAMESPACE):
        failed = condition(namespace, "NamespaceDeletionContentFailure")
        if failed.get("status") == "True":
            errors.append((namespace, failed.get("message", "")))
    names = {
        (dig(crd, "spec", "group"), dig(crd, "spec", "names", "kind")): name_of(crd)
        for crd in cluster.snapshot.all(kinds.CRD)
    }
    found: dict[str, list[tuple[Object, str]]] = {}
    for obj, text in errors:
        if failure := _FAILURE.search(text):
            named = _CRD_NAME.search(text)
            if name := names.get((failure[1], failure[2])) or (named and named[1]):
                found.setdefault(name, []).append((obj, text))
    return found


def service_of(crd: Object) -> Object:
    conversion = dig(crd, "spec", "conversion", default={})
    named = dig(conversion, "webhook", "clientConfig", "service")
    if conversion.get("strategy") != "Webhook" or not named:
        return {}
    return kinds.SERVICE.new(named.get("name", ""), named.get("namespace"))


def _has_run(csv: Object) -> bool:
    return any(entry.get("phase") == "Succeeded" for entry in history(csv))
