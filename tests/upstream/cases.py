"""Inputs of our own, on which olmkit must give the answers that upstream's programs gave.

After adding or changing one, record again: see `record.py`.
"""

import hashlib
import json
from dataclasses import dataclass, field

from tests.builders import catalog_blobs, crd, csv
from tests.conformance.world import bundle


def fingerprint(value):
    """Ties a recorded answer to the input that it was given for."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=vars).encode()).hexdigest()[:12]


# Bundles, for `opm render`. Each is the arguments of `write_bundle`.


def bundles():
    def with_annotation(key, value):
        manifest = csv()
        manifest["metadata"]["annotations"][key] = value
        return manifest

    two_versions = crd(versions=("v1beta1", "v1"))
    api = {"group": "example.com", "kind": "Base", "version": "v1"}
    dependencies = [
        {"type": "olm.package", "value": {"packageName": "base", "version": ">=1.0.0 <2.0.0"}},
        {"type": "olm.gvk", "value": api},
        {"type": "olm.label", "value": {"label": "fast"}},
    ]
    constraint = {"failureMessage": "needs a base", "any": {"constraints": [{"gvk": api}]}}
    related = [{"name": "agent", "image": "example.com/agent:1"}]
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "metrics"}}
    return {
        "plain": ([csv(owns=[crd()]), crd()], {}),
        "crd-with-a-version-that-is-not-owned": ([csv(owns=[crd()]), two_versions], {}),
        "required-crd": ([csv(requires=[crd("Base")])], {}),
        "dependencies": ([csv()], {"dependencies": dependencies}),
        "constraint": (
            [csv()],
            {"dependencies": [{"type": "olm.constraint", "value": constraint}]},
        ),
        "properties-file": ([csv()], {"properties": [{"type": "tier", "value": {"b": 1, "a": 2}}]}),
        "properties-annotation": (
            [with_annotation("olm.properties", '[{"type": "color", "value": "red"}]')],
            {},
        ),
        "related-images": ([csv(relatedImages=related)], {}),
        "markup-and-accents": ([csv(description="<b> & ünïcode"), service], {}),
        "build-metadata": ([csv(version="1.0.0-rc.1+build.5")], {}),
    }


# Catalogs, for `opm validate`.


def catalogs():
    def edited(edit):
        package, channel, *bundles = blobs = catalog_blobs("widget", "1.0.0", "1.1.0", "1.2.0")
        edit(blobs=blobs, package=package, entries=channel["entries"], bundles=bundles)
        return blobs

    def deprecation(reference):
        entries = [{"reference": reference, "message": "Old."}]
        return {"schema": "olm.deprecations", "package": "widget", "entries": entries}

    def version(bundles, text):
        bundles[0]["properties"][0]["value"]["version"] = text

    first, last = "widget.v1.0.0", "widget.v1.2.0"
    edits = {
        "sound": lambda **_: None,
        "two-heads": lambda entries, **_: entries[2].pop("replaces"),
        "cycle": lambda entries, **_: entries[0].update(replaces=last),
        "tail-replaces-an-absent-bundle": lambda entries, **_: entries[0].update(replaces="w.v0"),
        "skips-an-absent-bundle": lambda entries, **_: entries[2].update(skips=["widget.v0.1.0"]),
        "skips-in-place-of-replaces": lambda entries, **_: entries[2].update(
            replaces=first, skips=["widget.v1.1.0"]
        ),
        "skip-range-alone-leaves-two-heads": lambda entries, **_: entries[2].update(
            replaces="", skipRange="<1.2.0"
        ),
        "skip-range-does-not-parse": lambda entries, **_: entries[2].update(skipRange="soon"),
        "entry-without-a-bundle": lambda blobs, **_: blobs.pop(),
        "bundle-in-no-channel": lambda entries, **_: entries.pop(),
        "repeated-entry": lambda entries, **_: entries.append(entries[0]),
        "repeated-bundle": lambda blobs, **_: blobs.append(blobs[-1]),
        "no-package": lambda blobs, **_: blobs.pop(0),
        "unknown-default-channel": lambda package, **_: package.update(defaultChannel="fast"),
        "version-does-not-parse": lambda bundles, **_: version(bundles, "1.0"),
        "repeated-version": lambda bundles, **_: version(bundles, "1.1.0"),
        "no-image-and-no-manifests": lambda bundles, **_: bundles[0].update(image=""),
        "no-package-property": lambda bundles, **_: bundles[0].update(properties=[]),
        "foreign-schema": lambda blobs, **_: blobs.append({"schema": "acme.note", "name": "a"}),
        "deprecated-bundle": lambda blobs, **_: blobs.append(
            deprecation({"schema": "olm.bundle", "name": first})
        ),
        "deprecated-absent-channel": lambda blobs, **_: blobs.append(
            deprecation({"schema": "olm.channel", "name": "fast"})
        ),
    }
    return {name: edited(edit) for name, edit in edits.items()}


# Installs, for OLM itself.


@dataclass
class Install:
    """A Subscription to the first bundle's package. Every name holds the case's own prefix."""

    bundles: list
    subscription: dict = field(default_factory=dict)


def installs():
    makers = (
        _channel_head,
        _replaces_chain,
        _skips,
        _skip_range,
        _range_that_excludes,
        _required_api,
        _required_package,
        _missing_dependency,
        _unsupported_mode,
        _newer_kubernetes,
        _dropped_stored_version,
        _invalid_crd,
    )
    names = (make.__name__.strip("_").replace("_", "-") for make in makers)
    return {name: make(name) for name, make in zip(names, makers, strict=True)}


def _chain(name, **last):
    return [
        bundle(csv(name, "1.0.0")),
        bundle(csv(name, "1.1.0", replaces="1.0.0")),
        bundle(csv(name, "2.0.0", **{"replaces": "1.1.0"} | last)),
    ]


def _from_the_oldest(name, bundles):
    return Install(bundles, {"startingCSV": f"{name}.v1.0.0"})


def _channel_head(name):
    return Install(_chain(name))


def _replaces_chain(name):
    return _from_the_oldest(name, _chain(name))


def _skips(name):
    return _from_the_oldest(name, _chain(name, replaces="1.0.0", skips=["1.1.0"]))


def _skip_range(name):
    return _from_the_oldest(name, _chain(name, skip_range=">=1.0.0 <2.0.0"))


def _range_that_excludes(name):
    return _from_the_oldest(name, _chain(name, skip_range=">1.0.0 <2.0.0"))


def _required_api(name):
    base = crd("Base", f"{name}.example.com")
    provider = bundle(csv(f"{name}-base", owns=[base]), base)
    return Install([bundle(csv(name, requires=[base])), provider])


def _needing(name, versions):
    value = {"packageName": f"{name}-base", "versionRange": versions}
    return bundle(csv(name), properties=[{"type": "olm.package.required", "value": value}])


def _required_package(name):
    return Install([_needing(name, "<2.0.0"), *_chain(f"{name}-base")])


def _missing_dependency(name):
    return Install([_needing(name, ">=3.0.0"), *_chain(f"{name}-base")])


def _unsupported_mode(name):
    return Install([bundle(csv(name, modes=["AllNamespaces"]))])


def _newer_kubernetes(name):
    return Install([bundle(csv(name, minKubeVersion="9.0.0"))])


def _dropped_stored_version(name):
    old, new = (crd(group=f"{name}.example.com", versions=[it]) for it in ("v1", "v2"))
    second = bundle(csv(name, "2.0.0", owns=[new], replaces="1.0.0"), new)
    return _from_the_oldest(name, [bundle(csv(name, owns=[old]), old), second])


def _invalid_crd(name):
    untyped = crd(group=f"{name}.example.com", schema={"type": "object", "properties": {"a": {}}})
    return Install([bundle(csv(name, owns=[untyped]), untyped)])
