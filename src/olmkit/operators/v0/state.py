"""What a namespace holds of one package."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from olmkit.api import csv as csvs
from olmkit.api import keys, kinds
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import command
from olmkit.kube.client import Client
from olmkit.kube.watch import Selection, View
from olmkit.objects import Object, annotations_of, dig, labels_of, name_of, ref
from olmkit.operators import marks
from olmkit.operators.outcome import Outcome
from olmkit.semver import Version


@dataclass(frozen=True, slots=True)
class Operator:
    package: str
    namespace: str
    subscriptions: list[Object]
    csvs: list[Object]
    """More than one during an upgrade."""
    plans: list[Object]
    """All those of the namespace, since one plan can serve several operators."""
    neighbours: list[Object]
    """The Subscriptions to other packages."""
    other_csvs: list[Object]

    @classmethod
    def among(cls, objects: Sequence[Object], package: str, namespace: str) -> Self:
        """The operator among a namespace's Subscriptions, plans and CSVs."""
        subscriptions = list(filter(kinds.SUBSCRIPTION.matches, objects))
        every = [obj for obj in objects if kinds.CSV.matches(obj) and not keys.is_copy(obj)]
        own = {name_of(csv) for csv in every if package_of(csv, subscriptions) == package}
        return cls(
            package,
            namespace,
            subscriptions=[sub for sub in subscriptions if subscribed(sub) == package],
            csvs=[csv for csv in every if name_of(csv) in own],
            plans=list(filter(kinds.INSTALL_PLAN.matches, objects)),
            neighbours=[sub for sub in subscriptions if subscribed(sub) != package],
            other_csvs=[csv for csv in every if name_of(csv) not in own],
        )

    @classmethod
    def seen_in(cls, view: View, package: str, namespace: str) -> Self:
        return cls.among(view.all(), package, namespace)

    @classmethod
    async def read(cls, client: Client, package: str, namespace: str) -> Self:
        """Subscriptions are read first, so that whatever they refer to is found."""
        objects: list[Object] = []
        for selection in selections(namespace):
            objects += await client.list(selection.kind, namespace, labels=selection.labels)
        return cls.among(objects, package, namespace)

    @property
    def subscription(self) -> Object | None:
        if len(self.subscriptions) > 1:
            names = ", ".join(map(name_of, self.subscriptions))
            raise OlmkitError(
                f"{self.package} has several Subscriptions in {self.namespace} ({names}), "
                "and OLM can satisfy only one; delete the others"
            )
        return next(iter(self.subscriptions), None)

    def csv(self, name: str) -> Object | None:
        return next((csv for csv in self.csvs if name_of(csv) == name), None)

    def plans_with(self, csv: str) -> list[Object]:
        """Newest first. A Subscription's `installPlanRef` can name another version's plan."""
        holding = [plan for plan in self.plans if csv in planned_csvs(plan)]
        return sorted(holding, key=lambda plan: -dig(plan, "spec", "generation", default=0))

    def waiting_plan(self) -> Object | None:
        """The plan for the next version, if it waits for approval."""
        current = current_csv(next(iter(self.subscriptions), None))
        plan = None if self.csv(current) else next(iter(self.plans_with(current)), None)
        is_waiting = dig(plan, "status", "phase") == "RequiresApproval"
        return plan if is_waiting and not dig(plan, "spec", "approved") else None

    def is_outdated(self, complaint: Object) -> bool:
        """Whether a Subscription's condition blames a CSV that has gone since."""
        named = re.findall(r"@existing/[^/]*//([^\s,]+)", complaint.get("message", ""))
        return not set(named) <= set(map(name_of, [*self.csvs, *self.other_csvs]))

    def plan_failed(self, csv: Object) -> bool:
        """Whether the plan that made this CSV gave up before the CSV could succeed."""
        latest = next(iter(self.plans_with(name_of(csv))), None)
        return dig(latest, "status", "phase") == "Failed" and csvs.phase(csv) != "Succeeded"


def outcome(before: Operator, after: Operator, findings: Sequence[Finding]) -> Outcome:
    csv, subscription = newest(after.csvs) or {}, after.subscription or {}
    return Outcome(
        after.package,
        after.namespace,
        name_of(csv),
        version=dig(csv, "spec", "version", default=""),
        previous=next((name_of(old) for old in before.csvs if name_of(old) != name_of(csv)), None),
        changed=[uid_of(old) for old in before.csvs] != [uid_of(csv)],
        subscription=name_of(subscription),
        catalog="/".join(catalog_of(subscription)),
        findings=tuple(findings),
    )


def selections(namespace: str) -> list[Selection]:
    return [
        Selection(kinds.SUBSCRIPTION, namespace),
        Selection(kinds.INSTALL_PLAN, namespace),
        Selection(kinds.CSV, namespace, labels=keys.NOT_A_COPY),
    ]


async def require_olm(client: Client) -> None:
    if kinds.SUBSCRIPTION not in await client.discover(kinds.SUBSCRIPTION.api_version):
        message = "this cluster has no OLM"
        raise OlmkitError.of(
            Finding("olm-not-installed", "error", message, fix=[command("olmkit olm install")])
        )


def require_subscription(operator: Operator) -> Object:
    if subscription := operator.subscription:
        return subscription
    raise OlmkitError.of(not_installed(operator))


def not_installed(operator: Operator) -> Finding:
    return Finding(
        "operator-not-installed",
        "error",
        f"{operator.package} is not installed in namespace {operator.namespace}",
        evidence=[f"{ref(sub)} is for {subscribed(sub)}" for sub in operator.neighbours],
        fix=["To see each operator's package and namespace:", command("olmkit list", "-A")],
    )


def subscribed(subscription: Object) -> str:
    return str(dig(subscription, "spec", "name", default=""))


def catalog_of(subscription: Object) -> tuple[str, str]:
    """The namespace and name of a Subscription's CatalogSource."""
    spec = subscription.get("spec") or {}
    return spec.get("sourceNamespace", ""), spec.get("source", "")


def is_manual(subscription: Object) -> bool:
    return bool(dig(subscription, "spec", "installPlanApproval") == "Manual")


def is_pinned(subscription: Object) -> bool:
    return marks.PINNED in annotations_of(subscription) and is_manual(subscription)


def current_csv(subscription: Object | None) -> str:
    """The CSV that OLM works towards, which may not exist yet."""
    return str(dig(subscription, "status", "currentCSV", default=""))


def installed_csv(subscription: Object | None) -> str:
    return str(dig(subscription, "status", "installedCSV", default=""))


def planned_csvs(plan: Object) -> list[str]:
    return list(dig(plan, "spec", "clusterServiceVersionNames", default=()))


def steps(plan: Object) -> list[Object]:
    return list(dig(plan, "status", "plan", default=()))


def is_unpacking(plan: Object) -> bool:
    """Older releases of OLM ask for approval before each of the plan's bundles has its steps."""
    unpacked = {step.get("resolving") for step in steps(plan)}
    lookups = dig(plan, "status", "bundleLookups", default=())
    return any(it.get("conditions") and it.get("identifier") not in unpacked for it in lookups)


def uid_of(obj: Object) -> str:
    return str(dig(obj, "metadata", "uid", default=""))


def version_of(csv: Object) -> Version | None:
    try:
        return Version.parse_tolerant(str(dig(csv, "spec", "version")))
    except ValueError:
        return None


def newest(versions: Sequence[Object]) -> Object | None:
    """The one of a package's CSVs that no other replaces."""
    replaced = {dig(csv, "spec", "replaces") for csv in versions}
    return next((csv for csv in versions if name_of(csv) not in replaced), None)


def properties(text: str) -> list[Object]:
    """The properties in OLM's annotation. A CSV that was applied by hand has none."""
    try:
        return [item for item in json.loads(text)["properties"] if isinstance(item, dict)]
    except (KeyError, TypeError, ValueError):
        return []


def package_of(csv: Object, subscriptions: Iterable[Object]) -> str:
    """A CSV's package, by the best evidence there is; empty if there is none."""
    name = name_of(csv)
    for subscription in subscriptions:
        if name in (installed_csv(subscription), current_csv(subscription)):
            return subscribed(subscription)
    for item in properties(annotations_of(csv).get(keys.PROPERTIES, "")):
        if item.get("type") == "olm.package" and (package := dig(item, "value", "packageName")):
            return str(package)
    suffix = f".{dig(csv, 'metadata', 'namespace')}"
    for key in labels_of(csv):
        if key.startswith(f"{kinds.GROUP}/") and key.endswith(suffix):
            return key.partition("/")[2].removesuffix(suffix)
    return package_in_name(name)


def package_in_name(csv: str) -> str:
    """The package that a CSV's name suggests, as in `widget.v1.2.0`."""
    match = re.match(r"([^.]+)\.v?[0-9]", csv)
    return match[1] if match else ""
