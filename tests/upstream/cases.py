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
        _capitals_in_channel,
        _underscore_in_channel,
        _dot_in_channel,
        _long_csv_name,
        _dotted_deployment,
        _retired_version_first,
        _retired_version_last,
        _version_on_config_map,
        _version_on_crd,
        _version_on_csv,
        _uid_on_config_map,
        _uid_on_crd,
        _other_leftovers,
        _owner_without_uid,
        _owner_is_absent_csv,
        _owner_is_own_csv,
        _invalid_finalizer,
        _secret_loses_type,
        _service_loses_type,
        _held_by_dependency,
        _held_by_constraint,
        _held_by_deprecation,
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


# Names that OLM derives from a bundle's own.


def _needing_channel(name, channel):
    """The first CSV needs no account, so the order of the plan's bundles makes no difference."""
    needy = csv(name)
    strategy = needy["spec"]["install"]["spec"]
    del strategy["permissions"]
    del strategy["deployments"][0]["spec"]["template"]["spec"]["serviceAccountName"]
    value = {"packageName": f"{name}-base", "versionRange": ">=1.0.0"}
    first = bundle(needy, properties=[{"type": "olm.package.required", "value": value}])
    return Install([first, bundle(csv(f"{name}-base", maturity=channel))])


def _capitals_in_channel(name):
    return _needing_channel(name, "LTS")


def _underscore_in_channel(name):
    return _needing_channel(name, "long_term")


def _dot_in_channel(name):
    return _needing_channel(name, "v1.0")


def _long_csv_name(name):
    return Install([bundle(csv(name, "1.0.0-" + "a" * 50))])


def _dotted_deployment(name):
    manifest = csv(name)
    manifest["spec"]["install"]["spec"]["deployments"][0]["name"] = "manager.v1"
    return Install([bundle(manifest)])


# A CSV that owns a version which its CRD does not serve.


def _retiring(name, order):
    definition = crd(group=f"{name}.example.com", versions=["v1alpha1", "v1"])
    definition["spec"]["versions"][0]["served"] = False
    manifest = csv(name, owns=[definition])
    described = manifest["spec"]["customresourcedefinitions"]
    described["owned"] = order(described["owned"])
    return Install([bundle(manifest, definition)])


def _retired_version_first(name):
    return _retiring(name, list)


def _retired_version_last(name):
    return _retiring(name, lambda items: items[::-1])


# Manifests that were exported from a cluster, or that cannot be applied twice.

_UID = "0b7e6c1a-52d4-4a3f-8d11-7f2a9c3e5b60"


def _object(kind="ConfigMap", metadata=(), **fields):
    return {
        "apiVersion": "v1",
        "kind": kind,
        "metadata": {"name": "extra", **dict(metadata)},
    } | fields


def _holding(name, **metadata):
    return Install([bundle(csv(name), _object(metadata=metadata))])


def _upgrading(name, old, new=None):
    second = bundle(csv(name, "2.0.0", replaces="1.0.0"), new or old)
    return _from_the_oldest(name, [bundle(csv(name), old), second])


def _exported_crd(name, **metadata):
    definition = crd(group=f"{name}.example.com")
    definition["metadata"] |= metadata
    return definition


def _version_on_config_map(name):
    return _holding(name, resourceVersion="712")


def _version_on_crd(name):
    return Install([bundle(csv(name), _exported_crd(name, resourceVersion="712"))])


def _version_on_csv(name):
    manifest = csv(name)
    manifest["metadata"]["resourceVersion"] = "712"
    return Install([bundle(manifest)])


def _uid_on_config_map(name):
    return _upgrading(name, _object(metadata={"uid": _UID}))


def _uid_on_crd(name):
    return _upgrading(name, _exported_crd(name, uid=_UID))


def _other_leftovers(name):
    metadata = {"namespace": "elsewhere", "generation": 4, "selfLink": "/api/v1/extra"}
    metadata |= {"creationTimestamp": "2020-01-02T03:04:05Z", "resourceVersion": ""}
    return _upgrading(name, _object(metadata=metadata))


def _owner_without_uid(name):
    return _holding(name, ownerReferences=[{"apiVersion": "v1", "kind": "Pod", "name": "gone"}])


def _owned_by_csv(name, version):
    owner = {"apiVersion": csv()["apiVersion"], "kind": csv()["kind"], "uid": _UID}
    return _holding(name, ownerReferences=[owner | {"name": f"{name}.v{version}"}])


def _owner_is_absent_csv(name):
    return _owned_by_csv(name, "0.9.0")


def _owner_is_own_csv(name):
    return _owned_by_csv(name, "1.0.0")


def _invalid_finalizer(name):
    return _holding(name, finalizers=["not a name"])


def _secret_loses_type(name):
    return _upgrading(name, _object("Secret", type="example.com/token"), _object("Secret"))


def _service_loses_type(name):
    spec = {"ports": [{"port": 80}]}
    old = _object("Service", spec=spec | {"type": "NodePort"})
    return _upgrading(name, old, _object("Service", spec=spec))


# Upgrades that OLM passes over without a word.


def _held(name, type_, value):
    properties = [{"type": type_, "value": value}]
    second = bundle(csv(name, "2.0.0", replaces="1.0.0"), properties=properties)
    return _from_the_oldest(name, [bundle(csv(name)), second])


def _held_by_dependency(name):
    return _held(name, "olm.package.required", {"packageName": "absent", "versionRange": ">1.0.0"})


def _held_by_constraint(name):
    rule = "properties.exists(p, p.type == 'certified')"
    return _held(name, "olm.constraint", {"failureMessage": "uncertified", "cel": {"rule": rule}})


def _held_by_deprecation(name):
    return _held(name, "olm.deprecated", {})
