"""Reading a Subscription. Absent and null fields read as empty, and so does no Subscription."""

import re
from typing import NamedTuple

from olmkit.api import keys
from olmkit.objects import Object, annotations_of, condition, dig


class Deprecation(NamedTuple):
    """A catalog's notice about its package, channel or bundle."""

    what: str
    """`package`, `channel` or `bundle`."""
    name: str
    message: str

    def __str__(self) -> str:
        return f"{self.what} {self.name} is deprecated: {' '.join(self.message.split())}"


def package(subscription: Object | None) -> str:
    return str(dig(subscription, "spec", "name", default=""))


def channel(subscription: Object | None) -> str:
    """Empty if it follows the package's default channel."""
    return str(dig(subscription, "spec", "channel", default=""))


def catalog(subscription: Object | None) -> tuple[str, str]:
    """The namespace and name of its CatalogSource."""
    spec = dig(subscription, "spec")
    return dig(spec, "sourceNamespace", default=""), dig(spec, "source", default="")


def config(subscription: Object | None) -> Object:
    """The settings for the operator's pods."""
    return dig(subscription, "spec", "config") or {}


def dependency_name(package: str, channel: str, catalog: tuple[str, str]) -> str:
    """The name of the Subscription that OLM creates for a dependency.

    OLM does not make it a valid name, so a channel such as `LTS` fails the whole InstallPlan.
    """
    namespace, name = catalog
    return f"{package}-{channel}-{name}-{namespace}"


def is_manual(subscription: Object | None) -> bool:
    return bool(dig(subscription, "spec", "installPlanApproval") == "Manual")


def is_pinned(subscription: Object) -> bool:
    """Whether the user has asked olmkit to keep it at the installed version."""
    return keys.PINNED in annotations_of(subscription) and is_manual(subscription)


def current_csv(subscription: Object | None) -> str:
    """The CSV that OLM works towards, which may not exist yet."""
    return str(dig(subscription, "status", "currentCSV", default=""))


def installed_csv(subscription: Object | None) -> str:
    """The last `current_csv` that OLM saw to exist, in any phase."""
    return str(dig(subscription, "status", "installedCSV", default=""))


def csv_names(subscription: Object | None) -> list[str]:
    """The current CSV and then the installed one, as far as they are set."""
    names = current_csv(subscription), installed_csv(subscription)
    return list(dict.fromkeys(filter(None, names)))


def plan_name(subscription: Object | None) -> str:
    """The InstallPlan that it refers to, which can be another version's."""
    return str(dig(subscription, "status", "installPlanRef", "name", default=""))


def deprecations(subscription: Object) -> list[Deprecation]:
    """The notices that OLM has copied from the catalog into its conditions."""
    names = {
        "package": package(subscription),
        "channel": channel(subscription),
        "bundle": installed_csv(subscription),
    }
    found = []
    for what, name in names.items():
        reported = condition(subscription, f"{what.title()}Deprecated")
        if reported.get("status") == "True":
            # OLM writes `olm.channel/NAME: ` before the catalog's text.
            text = reported.get("message", "")
            match = re.fullmatch(rf"olm\.{what}/(.*?): (.*)", text, re.DOTALL)
            found.append(Deprecation(what, *(match.groups() if match else (name, text))))
    return found
