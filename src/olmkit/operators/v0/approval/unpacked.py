"""The manifests that a waiting InstallPlan would apply, and their preflight.

Upstream OLM puts a manifest in its step, or refers to the ConfigMap that it unpacked the bundle
into. The built-in one lists ConfigMaps on the plan, unless the catalog itself is in ConfigMaps.
"""

import base64
import gzip
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

from olmkit import yamlio
from olmkit.api import csv as csvs
from olmkit.api import grants, installplan, keys, kinds, rbac
from olmkit.api import subscription as subs
from olmkit.bundle.load import bundle_of
from olmkit.bundle.model import Bundle, Metadata
from olmkit.catalog import configmaps
from olmkit.catalog.model import Catalog
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.kube.kinds import CONFIG_MAP
from olmkit.objects import Object, annotations_of, dig, labels_of, name_of, namespace_of, ref
from olmkit.operators import preflight
from olmkit.operators.publish import serving
from olmkit.operators.v0 import checks
from olmkit.operators.v0.approval.installed import is_generated


async def check(
    client: Client,
    plan: Object,
    names: Sequence[str],
    ignore: Collection[str],
    oversized: Mapping[str, Sequence[Object]] | None = None,
) -> list[Finding]:
    """The preflight for these CSVs of the plan. `oversized` has their CRDs that are not in it."""
    found, where = await bundles(client, plan, names, oversized or {}), namespace_of(plan)
    unread = sorted(set(names) - {bundle.name for bundle in found})
    findings = preflight.enforce([_unread(plan, unread)] if unread else [], ignore)
    if found:
        findings += await checks.check(client, found, where, ignore=ignore, is_resolved=True)
    return findings


async def manifests(
    client: Client, plan: Object, names: Collection[str]
) -> dict[str, list[Object]]:
    """The objects of each of these CSVs' bundles. One that cannot be read is left out."""
    found: dict[str, list[Object]] = {}
    stored: dict[str, list[Object]] = {}
    for name in names:
        contents = list(_step_manifests(plan, name))
        with suppress(ForbiddenError):
            if any(keys.ENGINE in item for item in contents):
                if name not in stored:
                    stored |= await _from_the_engine(client, plan, name)
                objects = stored.get(name, [])
            else:
                objects = without_generated(
                    await _from_upstream(client, contents), namespace_of(plan)
                )
            if any(obj.get("kind") == kinds.CSV.name for obj in objects):
                found[name] = objects
    return found


async def bundles(
    client: Client, plan: Object, names: Collection[str], more: Mapping[str, Sequence[Object]]
) -> list[Bundle]:
    """`manifests` as bundles with no files, each with the objects that `more` has for it."""
    subscriptions = await client.list(kinds.SUBSCRIPTION, namespace_of(plan))
    packages = {subs.current_csv(it): subs.package(it) for it in subscriptions}
    found = []
    for name, objects in (await manifests(client, plan, names)).items():
        for planned in _step_manifests(plan, name):
            if dig(planned, "spec", "startingCSV") == name:  # a new dependency's Subscription
                packages.setdefault(name, subs.package(planned))
        held = (obj for obj in objects if obj["kind"] != kinds.SUBSCRIPTION.name)
        bundle = bundle_of([*held, *more.get(name, ())], "")
        metadata = Metadata(packages.get(name) or csvs.package(bundle.csv))
        found.append(replace(bundle, metadata=metadata))
    return found


def _step_manifests(plan: Object, csv: str) -> Iterator[Object]:
    """What the CSV's steps hold: manifests, or references to them."""
    for step in installplan.steps(plan):
        with suppress(ValueError):  # the step of a catalog's pull Secret holds nothing
            if step.get("resolving") == csv:
                yield json.loads(dig(step, "resource", "manifest", default=""))


async def _from_upstream(client: Client, contents: Sequence[Object]) -> list[Object]:
    objects = [item for item in contents if "metadata" in item and "kind" in item]
    references = [item for item in contents if "metadata" not in item and "namespace" in item]
    for name, namespace in sorted({(item["name"], item["namespace"]) for item in references}):
        objects += _unpack(await client.get(CONFIG_MAP, name, namespace) or {})
    return objects


def without_generated(objects: Sequence[Object], namespace: str) -> list[Object]:
    """Leave out the roles and bindings that only repeat the CSV's permissions.

    OLM's labels alone do not tell, since a bundle can put them on a manifest of its own.
    """
    repeats: list[Object] = []
    for csv, role in product(
        grants.of_kind(objects, kinds.CSV.name), grants.roles(objects).values()
    ):
        holders = {
            grants.Subject("ServiceAccount", item.get("serviceAccountName") or "", namespace)
            for item in csvs.permissions(
                csv, "permissions" if role["kind"] == "Role" else "clusterPermissions"
            )
            if all(rbac.covers(item.get("rules") or [], it) for it in role.get("rules") or ())
        }
        bound = [it for it in grants.bindings(objects) if grants.role_of(it) == grants.title(role)]
        subjects = {grants.Subject.of(it) for one in bound for it in one.get("subjects") or ()}
        is_plain = not (role.get("aggregationRule") or "aggregate-to-" in str(labels_of(role)))
        if is_generated(role) and is_plain and subjects and subjects <= holders:
            repeats += [role, *bound]
    return [obj for obj in objects if obj not in repeats]


def _unpack(config_map: Object) -> Iterator[Object]:
    files = {key: text.encode() for key, text in dig(config_map, "data", default={}).items()}
    if annotations_of(config_map).get("olm.contentEncoding") == "gzip+base64":
        # The API adds its own base64 to OLM's.
        packed = dig(config_map, "binaryData", default={}).items()
        files = {key: gzip.decompress(base64.b64decode(base64.b64decode(it))) for key, it in packed}
    for key, data in files.items():
        documents = yamlio.parse(data, file=f"{ref(config_map)}/{key}")
        yield from (it.value for it in documents[:1] if dig(it.value, "kind"))


async def _from_the_engine(client: Client, plan: Object, csv: str) -> dict[str, list[Object]]:
    """The objects by CSV: of this one, if they can be found, and of any stored with it."""
    if configmaps.part_names(plan):
        stored = {it["name"]: it["objects"] for it in await serving.read_blobs(client, plan)}
        if csv in stored:
            return stored
    for lookup in installplan.bundle_lookups(plan):
        if lookup.get("identifier") == csv and not lookup.get("path"):
            address = lookup["catalogSourceRef"]
            source = await client.get(kinds.CATALOG_SOURCE, address["name"], address["namespace"])
            if source and configmaps.part_names(source):
                blobs = await serving.read_blobs(client, source)
                package = Catalog.of(blobs).packages.get(lookup.get("package", ""))
                if package and csv in package.bundles:
                    return {csv: package.bundles[csv].objects()}
    return {}


def _unread(plan: Object, names: Sequence[str]) -> Finding:
    return Finding(
        "object-not-checked",
        "error",
        f"the manifests of {', '.join(names)} cannot be read from InstallPlan {name_of(plan)}, "
        "so what they would overwrite is unknown",
        object=ref(plan),
        fix="Use an account that may read the ConfigMaps in the catalog's namespace.",
    )
