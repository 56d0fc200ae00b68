"""One operator's Subscription, read together with its CSV and catalog."""

from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.api import subscription as subscriptions
from olmkit.diagnosis.cause import quote_condition
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.snapshot.model import Snapshot
from olmkit.objects import Object, condition, dig, name_of, namespace_of


class Install:
    """A Subscription, and what OLM has made of it."""

    def __init__(self, subscription: Object, snapshot: Snapshot) -> None:
        self.subscription = subscription
        self.namespace = namespace_of(subscription)
        self.package = subscriptions.package(subscription)
        self.scope = Scope(self.namespace, self.package)
        self.is_manual = subscriptions.is_manual(subscription)
        self.current_csv = subscriptions.current_csv(subscription)
        self.installed_csv = subscriptions.installed_csv(subscription)
        self.resolution_error: str = self.true_condition("ResolutionFailed").get("message", "")
        self.source = subscriptions.catalog(subscription)
        """The namespace and name of its catalog."""
        self.catalog = snapshot.get(olm.CATALOG_SOURCE, self.source[1], self.source[0])
        names = subscriptions.csv_names(subscription)
        found = (snapshot.get(olm.CSV, name, self.namespace) for name in names)
        self.csv = next(filter(None, found), None)
        """The newest of its CSVs that exists."""

    @property
    def is_settled(self) -> bool:
        """Whether its CSV has succeeded, and no upgrade is in progress."""
        if not self.csv or csvs.phase(self.csv) != "Succeeded":
            return False
        return self.current_csv in ("", name_of(self.csv))

    @property
    def is_held_by_pin(self) -> bool:
        """Whether the user pinned it to the installed version, and a newer one waits."""
        is_pinned = subscriptions.is_pinned(self.subscription)
        return is_pinned and self.installed_csv not in ("", self.current_csv)

    @property
    def needs_resolver(self) -> bool:
        """Whether its next step is a new plan, and not one that it has already."""
        return self.is_settled or not self.current_csv

    @property
    def is_unpacking(self) -> bool:
        """Whether it waits for a bundle image, or has given up on one."""
        return any(map(self.true_condition, ("BundleUnpacking", "BundleUnpackFailed")))

    def quote(self, type_: str) -> str:
        """The Subscription's condition of that type, as a line of evidence."""
        return quote_condition(self.subscription, self.true_condition(type_))

    def spec(self, key: str) -> str:
        return str(dig(self.subscription, "spec", key, default=""))

    def true_condition(self, type_: str) -> Object:
        """The Subscription's condition of that type if it is true, else an empty dict."""
        found = condition(self.subscription, type_)
        return found if found.get("status") == "True" else {}

    def reported_plan(self) -> Object | None:
        """An unfinished plan as the Subscription reports it, for where plans cannot be seen."""
        failed = self.true_condition("InstallPlanFailed")
        pending = self.true_condition("InstallPlanPending")
        name = subscriptions.plan_name(self.subscription)
        if not name or not (failed or pending) or self.is_settled:
            return None
        phase = "Failed" if failed else pending.get("reason", "")
        status = {"phase": phase, "message": (failed or pending).get("message", "")}
        spec = {"clusterServiceVersionNames": [self.current_csv]}
        return olm.INSTALL_PLAN.new(name, self.namespace, spec=spec, status=status)
