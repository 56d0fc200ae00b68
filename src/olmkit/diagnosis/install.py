"""One operator's Subscription, read together with its CSV and catalog."""

from dataclasses import dataclass

from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.api import subscription as subscriptions
from olmkit.diagnosis.cause import quote_condition
from olmkit.diagnosis.scope import Scope
from olmkit.objects import Object, condition, dig, name_of, namespace_of


@dataclass(frozen=True, eq=False)
class Install:
    """A Subscription, and what OLM has made of it."""

    subscription: Object
    csv: Object | None
    """The newest of its CSVs that exists."""
    catalog: Object | None

    @property
    def namespace(self) -> str:
        return namespace_of(self.subscription)

    @property
    def package(self) -> str:
        return subscriptions.package(self.subscription)

    @property
    def scope(self) -> Scope:
        return Scope(self.namespace, self.package)

    @property
    def source(self) -> tuple[str, str]:
        """The namespace and name of its catalog."""
        return subscriptions.catalog(self.subscription)

    @property
    def current_csv(self) -> str:
        return subscriptions.current_csv(self.subscription)

    @property
    def installed_csv(self) -> str:
        return subscriptions.installed_csv(self.subscription)

    @property
    def is_settled(self) -> bool:
        """Whether its CSV has succeeded, and no upgrade is in progress."""
        if not self.csv or csvs.phase(self.csv) != "Succeeded":
            return False
        return self.current_csv in ("", name_of(self.csv))

    @property
    def is_manual(self) -> bool:
        return subscriptions.is_manual(self.subscription)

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
        return bool(
            self.true_condition("BundleUnpacking") or self.true_condition("BundleUnpackFailed")
        )

    @property
    def resolution_error(self) -> str:
        return str(self.true_condition("ResolutionFailed").get("message", ""))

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
        failed, pending = (
            self.true_condition("InstallPlanFailed"),
            self.true_condition("InstallPlanPending"),
        )
        name = subscriptions.plan_name(self.subscription)
        if not name or not (failed or pending) or self.is_settled:
            return None
        phase = "Failed" if failed else pending.get("reason", "")
        status = {"phase": phase, "message": (failed or pending).get("message", "")}
        spec = {"clusterServiceVersionNames": [self.current_csv]}
        return olm.INSTALL_PLAN.new(name, self.namespace, spec=spec, status=status)
