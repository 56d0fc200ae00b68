"""A catalog's notice that a package, a channel or a bundle is deprecated. It blocks nothing."""

from collections.abc import Iterable, Iterator

from olmkit.api import subscription as subscriptions
from olmkit.api import v1
from olmkit.diagnosis import gitops
from olmkit.diagnosis.cause import quote_condition
from olmkit.findings import Finding
from olmkit.findings.remedy import Comment, Step, changing, command
from olmkit.objects import Object, condition, condition_holds, dig, name_of, namespace_of, ref

_V1_REMEDIES = {
    v1.PACKAGE_DEPRECATED: "Plan to replace the package, as the catalog's notice says.",
    v1.CHANNEL_DEPRECATED: "Name only maintained channels in spec.source.catalog.channels.",
    v1.BUNDLE_DEPRECATED: "Allow a later version in spec.source.catalog.version.",
}


def findings(
    subscription: Object, notices: Iterable[subscriptions.Deprecation] | None = None
) -> list[Finding]:
    """A warning for each notice, by default for those that OLM has put on the Subscription."""
    package, where = subscriptions.package(subscription), ("-n", namespace_of(subscription))
    is_in_git = gitops.manager_of(subscription)
    switch = command("olmkit upgrade", package, *where, "--channel", "CHANNEL")
    remedies: dict[str, list[Step]] = {
        "package": [Comment(f"Plan to replace {package}, as the catalog's notice says.")],
        "channel": [
            Comment("Switch to a channel that is still maintained:"),
            changing(subscription, "change spec.channel", switch),
        ],
        "bundle": [
            Comment("Upgrade from this version:"),
            # Approving a plan leaves the Subscription as it is in Git.
            command(f"olmkit {'approve' if is_in_git else 'upgrade'}", package, *where),
        ],
    }
    remedies["channel"] = gitops.through_git(remedies["channel"])
    return [
        Finding("operator-deprecated", "warning", str(it), ref(subscription), fix=remedies[it.what])
        for it in (subscriptions.deprecations(subscription) if notices is None else notices)
    ]


def of_extension(extension: Object) -> Iterator[Finding]:
    """A warning for each notice that OLM v1 has put on a ClusterExtension."""
    has_channels = dig(extension, "spec", "source", "catalog", "channels")
    for type_, advice in _V1_REMEDIES.items():
        # An extension that names no channel is told of every deprecated one.
        if condition_holds(extension, type_) and (has_channels or type_ != v1.CHANNEL_DEPRECATED):
            what = type_.removesuffix(v1.DEPRECATED).lower()
            yield Finding(
                "operator-deprecated",
                "warning",
                f"The catalog has deprecated the {what} of {name_of(extension)}.",
                ref(extension),
                [quote_condition(extension, condition(extension, type_))],
                [Comment(advice)],
            )
