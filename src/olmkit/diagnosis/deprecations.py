"""A catalog's notice that a package, a channel or a bundle is deprecated. It blocks nothing."""

from collections.abc import Iterable

from olmkit.api import subscription as subscriptions
from olmkit.findings import Finding
from olmkit.findings.remedy import Comment, Step, command
from olmkit.objects import Object, namespace_of, ref


def findings(
    subscription: Object, notices: Iterable[subscriptions.Deprecation] | None = None
) -> list[Finding]:
    """A warning for each notice, by default for those that OLM has put on the Subscription."""
    package, where = subscriptions.package(subscription), ("-n", namespace_of(subscription))
    remedies: dict[str, list[Step]] = {
        "package": [Comment(f"Plan to replace {package}, as the catalog's notice says.")],
        "channel": [
            Comment("Switch to a channel that is still maintained:"),
            command("olmkit upgrade", package, *where, "--channel", "CHANNEL"),
        ],
        "bundle": [
            Comment("Upgrade from this version:"),
            command("olmkit upgrade", package, *where),
        ],
    }
    return [
        Finding("operator-deprecated", "warning", str(it), ref(subscription), fix=remedies[it.what])
        for it in (subscriptions.deprecations(subscription) if notices is None else notices)
    ]
