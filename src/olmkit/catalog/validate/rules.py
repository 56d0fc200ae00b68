"""opm's rules for a package, its channels and its bundles. Each yields located violations."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

from olmkit.api import graph, openshift
from olmkit.api.graph import Entry
from olmkit.catalog import schemas
from olmkit.catalog.model import CatalogBundle, CatalogPackage, Channel, suggest
from olmkit.catalog.properties import from_base64, name_error, property_faults, release_error
from olmkit.errors import InputError
from olmkit.findings import Finding, FindingId, Severity, abridged
from olmkit.objects import Object, dig
from olmkit.oci.reference import Reference
from olmkit.semver import Version
from olmkit.yamlio import Document
from olmkit.yamlio.shapes import FieldPath


class Violation(NamedTuple):
    message: str
    path: FieldPath = ()
    remedy: str = ""
    id: FindingId = "catalog-invalid"
    severity: Severity = "error"

    @property
    def is_refusal(self) -> bool:
        """Whether opm refuses the catalog for it."""
        return self.severity == "error" and self.id != "property-invalid"

    def at(self, file: str, line: int = 0) -> Finding:
        message, _, fix, id_, severity = self
        return Finding(id_, severity, message, fix=fix, file=file or None, line=line or None)


_bad_graph = partial(Violation, id="catalog-graph-invalid")
_MAX_NAMES = 10
MAX_FAULTS = 100_000

T = TypeVar("T")


def bounded(faults: Iterable[T]) -> list[T]:
    """A file of tiny wrong values could otherwise fill the memory with its findings."""
    kept = list(islice(faults, MAX_FAULTS + 1))
    if len(kept) > MAX_FAULTS:
        raise InputError(f"the catalog has more than the limit of {MAX_FAULTS:,} faults")
    return kept


def header_violations(blob: Object) -> Iterator[Violation]:
    """What opm refuses at the top level of any blob, although olmkit can use the blob."""
    spellings: dict[str, str] = {}
    for key in blob:
        if (first := spellings.setdefault(key.casefold(), key)) != key:
            message = f"opm refuses the keys {first} and {key}, which differ only in case"
            yield Violation(message, (key,), "Remove one of them.")
    for key in ("schema", "package") if blob["schema"] not in schemas.KNOWN else ():
        if blob.get(key) and not re.fullmatch("[a-zA-Z0-9][a-zA-Z0-9._-]*", blob[key]):
            remedy = "Start it with a letter or digit, and use only those, `.`, `_` and `-`."
            yield Violation(f"`opm serve` refuses the {key} {blob[key]!r}", (key,), remedy)


def package_violations(package: CatalogPackage, document: Document) -> Iterator[Violation]:
    if error := name_error(package.name):
        yield Violation(error, ("name",))
    if not package.channels:
        yield Violation(f"package {package.name} has no channel", (), "Add an olm.channel for it.")
    default = package.default_channel
    if not default:
        message = f"package {package.name} has no default channel"
    elif default not in package.channels:
        message = f"the default channel of {package.name}, {default}, does not exist"
        message += suggest(default, package.channels)
    elif not package.channels[default].entries:
        message = f"the default channel of {package.name}, {default}, holds no bundle"
    else:
        message = ""
    if message:
        names = ", ".join(sorted(package.channels))
        remedy = names and f"Set defaultChannel to one of: {names}."
        yield Violation(message, ("defaultChannel",), remedy, "default-channel-invalid")
    if from_base64(dig(document.value, "icon", "base64data", default="")) is None:
        yield Violation(f"the icon of {package.name} is not base64", ("icon", "base64data"))


def bundle_violations(bundle: CatalogBundle) -> Iterator[Violation]:
    """What is wrong with a bundle, whatever else the catalog holds."""
    if not bundle.name:
        yield Violation("the bundle has no name")
    violations = bounded(_property_violations(bundle))
    yield from violations
    if not any(violation.is_refusal for violation in violations):
        yield from _identity_violations(bundle)
    if not bundle.image and not bundle.values(schemas.OBJECT):
        message = f"{bundle.name} has neither an image nor inline manifests"
        yield Violation(message, ("image",), "Set its image, or render the bundle again.")
    if bundle.image and (error := image_error(bundle.image)):
        yield Violation(f"{bundle.name}: {error}", ("image",))
    for index, item in enumerate(bundle.document.value.get("relatedImages", ())):
        where = ("relatedImages", index, "image")
        if not item.get("image"):
            message = f"{bundle.name}: the related image {item.get('name') or index} has no image"
            remedy = "Name the image or remove the item, since mirroring stops at it."
            yield Violation(message, where, remedy, "related-image-invalid", "warning")
        elif error := image_error(item["image"]):
            yield Violation(f"{bundle.name}: {error}", where)


def image_error(image: str) -> str | None:
    """opm's grammar is an older one than the kubelet's, and takes a little less."""
    try:
        reference = Reference.parse(image)
    except InputError as error:
        return str(error)
    if len(reference.name) > 255:
        problem = "its name, with its registry, is longer than 255 characters"
    elif reference.host.startswith("["):
        problem = "its registry is an IPv6 address"
    elif not re.search("[.:]|^localhost$", reference.host):
        problem = "its name must be in lower case"
    else:
        return None
    return f"opm refuses the image {image[:300]!r}: {problem}"


def deprecation_violations(package: CatalogPackage, document: Document) -> Iterator[Violation]:
    seen = set()
    for index, entry in enumerate(document.value.get("entries", ())):
        schema, name = (dig(entry, "reference", key, default="") for key in ("schema", "name"))
        where = ("entries", index, "reference")
        if (schema, name) in seen:
            yield Violation(f"{name or package.name} is deprecated twice", where)
        elif schema == schemas.PACKAGE and name:
            message = "a reference to the package takes no name"
            yield Violation(message, (*where, "name"), "Remove it.")
        elif schema not in (schemas.PACKAGE, schemas.CHANNEL, schemas.BUNDLE):
            message = "a reference's schema must be olm.package, olm.channel or olm.bundle"
            yield Violation(message, (*where, "schema"))
        elif schema != schemas.PACKAGE and name not in package.names(schema):
            message = f"{package.name} has no {schema} named {name!r} to deprecate"
            yield Violation(message + suggest(name, package.names(schema)), (*where, "name"))
        if not entry.get("message"):
            message = f"the deprecation of {name or package.name} has no message"
            yield Violation(message, ("entries", index))
        seen.add((schema, name))


def _property_violations(bundle: CatalogBundle) -> Iterator[Violation]:
    for index in range(len(bundle.properties)):
        where = ("properties", index)
        for fault in property_faults(bundle.document.child(*where)):
            id_: FindingId = "catalog-invalid" if fault.stops == "opm" else "property-invalid"
            message = f"{bundle.name}: {fault.message}"
            yield Violation(message, (*where, *fault.path), "", id_, fault.severity)
    types = [item.get("type") for item in bundle.properties]
    if (count := types.count(schemas.CSV_METADATA)) > 1:
        message = f"{bundle.name} has {count} olm.csv.metadata, and `opm serve` takes only one"
        yield Violation(message, ("properties", types.index(schemas.CSV_METADATA)))
    if (count := types.count(openshift.MAXIMUM)) > 1:
        message = f"{bundle.name} has {count} {openshift.MAXIMUM}, "
        message += "so OLM blocks every upgrade of OpenShift"
        where = ("properties", types.index(openshift.MAXIMUM))
        yield Violation(message, where, "Keep only one.", "property-invalid")


def _identity_violations(bundle: CatalogBundle) -> Iterator[Violation]:
    found = [i for i, item in enumerate(bundle.properties) if item.get("type") == "olm.package"]
    if len(found) != 1:
        message = f"{bundle.name} must have one olm.package property, and has {len(found)}"
        yield Violation(message, ("properties", *found[1:2]))
        return
    where = ("properties", found[0], "value")
    name, version, release = (
        dig(bundle.properties[found[0]], "value", key, default="")
        for key in ("packageName", "version", "release")
    )
    if name != bundle.package:
        message = f"{bundle.name} is in package {bundle.package}, but its property says {name!r}"
        yield Violation(message, (*where, "packageName"))
    if bundle.version is None:
        message = f"{bundle.name}: {version!r} is not a semantic version such as 1.2.3"
        yield Violation(message, (*where, "version"))
    elif release and (error := release_error(bundle.name, name, bundle.version, release)):
        yield Violation(f"{bundle.name}: {error}", (*where, "release"))


def channel_violations(package: CatalogPackage, channel: Channel) -> Iterator[Violation]:
    """A channel needs sound entries, one head, no cycle and nothing stranded."""
    label = f"channel {channel.name} of {package.name}"
    if not channel.name:
        yield Violation(f"a channel of {package.name} has no name")
    if not channel.entries:
        if channel.name != package.default_channel:
            yield Violation(f"{label} holds no bundle", ("entries",), "Add an entry, or remove it.")
        return
    indexes: dict[str, int] = {}
    for index, entry in enumerate(channel.entries):
        where = ("entries", index)
        if indexes.setdefault(entry.name, index) != index:
            yield _bad_graph(f"{label} lists {entry.name} twice", where)
        if "" in entry.skips:
            yield _bad_graph(f"{entry.name} in {label} has an empty skip", (*where, "skips"))
        if error := graph.range_error(entry):
            message = f"the skipRange of {entry.name} in {label}: {error}"
            yield _bad_graph(message, (*where, "skipRange"))
    unknown = [name for name in indexes if name not in package.bundles]
    for count, name in enumerate(unknown):
        message = f"{label} lists {name or 'an entry with no name'}, but there is no such bundle"
        if count < _MAX_NAMES:
            message += suggest(name, package.bundles.keys() - indexes.keys())
        remedy = "Add the bundle, or correct the entry."
        yield Violation(message, ("entries", indexes[name]), remedy)
    entries = [channel.entries[index] for index in indexes.values()]
    heads = graph.heads(entries)
    if not heads:
        message = f"{label} has no head, as its edges form a cycle: {' -> '.join(_cycle(entries))}"
        yield _bad_graph(message, ("entries",), "Remove the edge that points at a newer version.")
    elif len(heads) > 1:
        yield from _several_heads(package, label, entries, indexes)
    else:
        yield from _walk_violations(label, heads[0], entries, indexes)


def _several_heads(
    package: CatalogPackage, label: str, entries: list[Entry], indexes: dict[str, int]
) -> Iterator[Violation]:
    versions = defaultdict(lambda: Version(0, 0, 0), package.versions)
    names = sorted((head.name for head in graph.heads(entries)), key=versions.__getitem__)
    message = f"{label} has {len(names)} heads: {_listed(names)}"
    dangling = [
        (entry, field, target)
        for entry in entries
        for field, targets in (("replaces", [entry.replaces]), ("skips", entry.skips))
        for target in targets
        if target and target not in indexes
    ]
    # An edge to an absent bundle is allowed, so it is blamed only if it resembles an extra head.
    guesses = {}
    for extra in names[:-1][-_MAX_NAMES:]:
        newer = {edge[2]: edge for edge in dangling if versions[edge[0].name] > versions[extra]}
        for target in get_close_matches(extra, newer, n=1, cutoff=0.75):
            guesses[newer[target]] = extra
    for (entry, field, target), meant in guesses.items():
        cause = f"{entry.name} {field} {target}, which is not in the channel; did you mean {meant}?"
        where = ("entries", indexes[entry.name], field)
        yield _bad_graph(f"{message}. {cause}", where, f"Write {meant} there.")
    if len(guesses) < len(names) - 1:
        extra = next(name for name in reversed(names[:-1]) if name not in guesses.values())
        remedy = f"Let a newer entry replace or skip {extra}; a skipRange does not count."
        yield _bad_graph(message, ("entries", indexes[extra]), remedy)


def _walk_violations(
    label: str, head: Entry, entries: list[Entry], indexes: dict[str, int]
) -> Iterator[Violation]:
    chain = graph.valid_chain(head, entries)
    walked = [entry.name for entry in chain]
    last = chain[-1]
    where = ("entries", indexes[last.name], "replaces")
    if last.replaces in walked:
        loop = " -> ".join([*walked[walked.index(last.replaces) :], last.replaces])
        yield _bad_graph(f"{label} has a cycle: {loop}", where, "Remove this edge.")
    if stranded := [entry.name for entry in graph.stranded(head, entries)]:
        message = f"{label} strands {_listed(stranded)}: no upgrade leads from there to the head"
        remedy = f"Let an entry that is not skipped replace or skip {stranded[-1]}."
        if last.replaces in indexes and last.replaces not in walked:
            message += f", as opm's validation stops at {last.replaces}, which is skipped"
        yield _bad_graph(message, ("entries", indexes[stranded[-1]]), remedy)


def _cycle(entries: list[Entry]) -> list[str]:
    """A cycle among entries that each have a successor, from replacer to replaced."""
    successor = {old: entry.name for entry in entries for old in (*entry.skips, entry.replaces)}
    trail: dict[str, int] = {}
    name = entries[0].name
    while name not in trail:
        trail[name] = len(trail)
        name = successor[name]
    return [name, *reversed(list(trail)[trail[name] :])]


def _listed(names: list[str]) -> str:
    return ", ".join(abridged(names, _MAX_NAMES))
