"""One package's Subscriptions, InstallPlans and CSVs in one namespace."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from olmkit.api import csv as csvs
from olmkit.api import installplan, keys, kinds, pins
from olmkit.api import subscription as subs
from olmkit.diagnosis import elsewhere
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import command
from olmkit.kube.client import Client
from olmkit.kube.watch import Selection
from olmkit.objects import Object, dig, name_of, ref, uid_of
from olmkit.operators.outcome import Outcome
from olmkit.operators.preflight import ALLOW_DOWNGRADE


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
        own = {name_of(csv) for csv in every if csvs.package(csv, subscriptions) == package}
        return cls(
            package,
            namespace,
            subscriptions=[sub for sub in subscriptions if subs.package(sub) == package],
            csvs=[csv for csv in every if name_of(csv) in own],
            plans=list(filter(kinds.INSTALL_PLAN.matches, objects)),
            neighbours=[sub for sub in subscriptions if subs.package(sub) != package],
            other_csvs=[csv for csv in every if name_of(csv) not in own],
        )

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

    @property
    def left_by_label(self) -> str:
        return keys.left_by_label(self.package, self.namespace)

    @property
    def component_label(self) -> str:
        return keys.component_label(self.package, self.namespace)

    def csv(self, name: str) -> Object | None:
        return next((csv for csv in self.csvs if name_of(csv) == name), None)

    def plans_with(self, csv: str) -> list[Object]:
        """Newest first. A Subscription's `installPlanRef` can name another version's plan."""
        holding = [plan for plan in self.plans if csv in installplan.csv_names(plan)]
        return sorted(holding, key=installplan.generation, reverse=True)

    def waiting_plan(self) -> Object | None:
        """The plan for the next version, if it waits for approval."""
        current = subs.current_csv(next(iter(self.subscriptions), None))
        plan = None if self.csv(current) else next(iter(self.plans_with(current)), None)
        return plan if installplan.awaits_approval(plan) else None

    def is_installing(self, csv: str) -> bool:
        """Whether a plan for this CSV has been approved, and has not ended."""
        approved = filter(installplan.is_approved, self.plans_with(csv))
        return any(installplan.phase(it) not in ("Complete", "Failed") for it in approved)

    def is_outdated(self, condition: Object) -> bool:
        """Whether a Subscription's condition names a CSV that no longer exists."""
        named = re.findall(r"@existing/[^/]*//([^\s,]+)", condition.get("message", ""))
        return not set(named) <= set(map(name_of, [*self.csvs, *self.other_csvs]))

    def plan_failed(self, csv: Object) -> bool:
        """Whether the plan that made this CSV gave up before the CSV could succeed."""
        latest = next(iter(self.plans_with(name_of(csv))), None)
        return installplan.phase(latest) == "Failed" and csvs.phase(csv) != "Succeeded"


def outcome(before: Operator, after: Operator, findings: Sequence[Finding]) -> Outcome:
    csv, subscription = csvs.newest(after.csvs) or {}, after.subscription or {}
    return Outcome(
        after.package,
        after.namespace,
        name_of(csv),
        version=dig(csv, "spec", "version", default=""),
        previous=next((name_of(old) for old in before.csvs if name_of(old) != name_of(csv)), None),
        changed=[uid_of(old) for old in before.csvs] != [uid_of(csv)],
        subscription=name_of(subscription),
        catalog="/".join(subs.catalog(subscription)),
        findings=tuple(findings),
    )


def selections(namespace: str | None) -> list[Selection]:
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


async def read_operator(client: Client, package: str, namespace: str) -> Operator:
    """A command's first read. It raises if there is no OLM, or a rollback has not finished."""
    await require_olm(client)
    operator = await Operator.read(client, package, namespace)
    for finding in filter(None, map(pins.unfinished, operator.subscriptions)):
        if finding.severity == "error":
            raise OlmkitError.of(finding)
    return operator


async def read_subscribed(client: Client, package: str, namespace: str) -> Operator:
    """`read_operator`, for a command that needs the operator's Subscription."""
    operator = await read_operator(client, package, namespace)
    if not operator.subscription:
        raise OlmkitError.of(await not_here(client, operator))
    return operator


async def not_here(client: Client, operator: Operator) -> Finding:
    """`not_installed`, with the namespaces that have the package."""
    places = await elsewhere.find(client, operator.package)
    return elsewhere.pointing_to(not_installed(operator), places, operator.namespace)


def require_subscription(operator: Operator) -> Object:
    if subscription := operator.subscription:
        return subscription
    raise OlmkitError.of(not_installed(operator))


def not_installed(operator: Operator) -> Finding:
    return Finding(
        "operator-not-installed",
        "error",
        f"{operator.package} is not installed in namespace {operator.namespace}",
        evidence=[f"{ref(sub)} is for {subs.package(sub)}" for sub in operator.neighbours],
        fix=["To see each operator's package and namespace:", command("olmkit list", "-A")],
    )


def downgrade_refused(csv: str, installed: Object) -> OlmkitError:
    message = f"{csv} is older than the installed {name_of(installed)}"
    return OlmkitError.of(
        Finding("downgrade-refused", "error", message, ref(installed), fix=ALLOW_DOWNGRADE)
    )
