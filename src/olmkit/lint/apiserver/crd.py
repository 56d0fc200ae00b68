"""A CustomResourceDefinition, outside its schemas. v1beta1 is judged as Kubernetes 1.21 did."""

import re

from olmkit.api import crd as crds
from olmkit.lint.apiserver import expressions, names, schema
from olmkit.lint.node import FieldErrors, Node

_APPROVAL = "api-approved.kubernetes.io"
_COLUMN_TYPES = ("string", "integer", "number", "boolean", "date")
_COLUMN_FORMATS = ("int32", "int64", "float", "double", "byte", "date", "date-time", "password")
_MAX_SELECTABLE_FIELDS = 8
# In v1beta1 these fields of `spec` can instead be set for each version, under the second name.
_SHARED = {
    "validation": "schema",
    "subresources": "subresources",
    "additionalPrinterColumns": "additionalPrinterColumns",
}


def is_beta(crd: Node) -> bool:
    return crd.text("apiVersion").endswith("/v1beta1")


def prunes(crd: Node) -> bool:
    """Whether unknown fields are dropped. A v1 CRD that asks to keep them is simply rejected."""
    return not is_beta(crd) or crds.prunes(crd.value)


def validate(crd: Node) -> FieldErrors:
    for check in (_names, _versions, _per_version_fields, _conversion, _schemas):
        yield from check(crd)
    for holder in (crd.at("spec"), *crd.each("spec", "versions")):
        yield from _columns(holder, "JSONPath" if is_beta(crd) else "jsonPath")
        yield from _scale(holder.at("subresources", "scale"))
        yield from _selectable_fields(holder)


def _names(crd: Node) -> FieldErrors:
    spec, group = crd.at("spec"), crd.at("spec", "group")
    yield from names.SUBDOMAIN.check(group)
    if group.value and "." not in group.value:
        yield group, "must be a domain with at least one dot"
    expected = f"{spec.text('names', 'plural')}.{group.text()}"
    if crd.text("metadata", "name") != expected:
        yield crd.at("metadata", "name"), f"must be <plural>.<group>, which is {expected}"
    yield from names.one_of(spec.at("scope"), ("Namespaced", "Cluster"), optional=is_beta(crd))
    approval = crd.at("metadata", "annotations", _APPROVAL)
    protected = re.search(r"(^|\.)(k8s|kubernetes)\.io$", group.text()) and not is_beta(crd)
    if protected and not re.match(r"unapproved|\w+://[^/]", approval.text()):
        yield approval, "must be a URL or start with 'unapproved': the group is Kubernetes' own"
    given = spec.at("names")
    yield from names.IDENTIFIER.check(given.at("plural"))
    yield from names.KIND.check(given.at("kind"))
    yield from names.KIND.check(given.at("listKind"), optional=True)
    yield from names.IDENTIFIER.check(given.at("singular"), optional=True)
    for alias in given.each("shortNames") + given.each("categories"):
        yield from names.IDENTIFIER.check(alias)
    if given.get("kind") and given.get("kind") == given.get("listKind"):
        yield given.at("listKind"), "must differ from the kind"


def _versions(crd: Node) -> FieldErrors:
    single, versions = crd.at("spec", "version"), crd.each("spec", "versions")
    yield from names.IDENTIFIER.check(single, optional=True)
    if single.value and versions and single.value != versions[0].get("name"):
        yield single, "must match the first version in spec.versions"
    stored = sum(bool(version.get("storage")) for version in versions)
    if stored != 1 and (versions or not single.value):
        reason = f"must have exactly one version marked as storage version, and has {stored}"
        yield crd.at("spec", "versions"), reason
    yield from names.distinct(version.at("name") for version in versions)
    for version in versions:
        yield from names.IDENTIFIER.check(version.at("name"))
        warning = version.at("deprecationWarning")
        if warning.value is None:
            continue
        if not version.get("deprecated"):
            yield warning, "can only be set for a deprecated version"
        elif not (0 < len(warning.value) <= 256 and warning.value.isprintable()):
            yield warning, "must be 1 to 256 printable characters"


def _per_version_fields(crd: Node) -> FieldErrors:
    versions = crd.each("spec", "versions")
    for shared, own in _SHARED.items() if is_beta(crd) else ():
        values = [version.get(own) for version in versions]
        given = [value for value in values if value not in (None, [])]
        noun = "schemas" if own == "schema" else own
        if given and crd.get("spec", shared) not in (None, []):
            yield crd.at("spec", shared), f"and per-version {noun} are mutually exclusive"
        if given and all(value == given[0] for value in values):
            reason = f"per-version {noun} may not all be set to identical values"
            yield versions[0].at(own), f"is invalid: {reason}; use spec.{shared} instead"


def _schemas(crd: Node) -> FieldErrors:
    spec, beta, pruned = crd.at("spec"), is_beta(crd), prunes(crd)
    if not beta and spec.get("preserveUnknownFields"):
        reason = "cannot be true; set x-kubernetes-preserve-unknown-fields in the schema instead"
        yield spec.at("preserveUnknownFields"), reason
    shared, versions = spec.at("validation", "openAPIV3Schema"), spec.each("versions")
    with_status = [v for v in (spec, *versions) if v.get("subresources", "status") is not None]
    roots = [(shared, bool(with_status))]
    for version in versions:
        root = version.at("schema", "openAPIV3Schema")
        roots.append((root, any(holder is version or holder is spec for holder in with_status)))
        needed = pruned and (version.get("served") or not beta)
        if needed and root.value is None and shared.value is None:
            yield root, "is required"
    if pruned and spec.get("version") and not versions and shared.value is None:
        yield shared, "is required"
    for root, has_status in roots:
        if root.value is not None:
            yield from schema.validate(root, beta=beta, prunes=pruned, has_status=has_status)


def _conversion(crd: Node) -> FieldErrors:
    conversion = crd.at("spec", "conversion")
    if conversion.value is None:
        return
    strategy = conversion.at("strategy")
    webhook = conversion if is_beta(crd) else conversion.at("webhook")
    client = webhook.at("webhookClientConfig" if is_beta(crd) else "clientConfig")
    reviews = webhook.at("conversionReviewVersions")
    yield from names.one_of(strategy, ("None", "Webhook"), optional=False)
    if strategy.value != "Webhook":
        if client.value is not None or reviews.value:
            yield strategy, "must be Webhook, since a webhook is given"
        return
    if not prunes(crd):
        yield strategy, "must be None unless spec.preserveUnknownFields is false"
    if (reviews.value or not is_beta(crd)) and not {"v1", "v1beta1"} & set(reviews.value or ()):
        yield reviews, "must include v1 or v1beta1"
    yield from names.distinct(reviews.each())
    url, service = client.at("url"), client.at("service")
    if (url.value is None) == (service.value is None):
        yield client, "needs exactly one of url and service"
    elif url.value is not None:
        if not re.fullmatch(r"https://[^/@?#]+(/[^?#]*)?", url.value):
            yield url, "must be an https URL with no user, query or fragment"
    else:
        yield from names.required(service.at("name"), service.at("namespace"))
        yield from webhook_path(service.at("path"))
        if service.get("port") is not None:
            yield from names.port(service.at("port"))


def webhook_path(path: Node) -> FieldErrors:
    if path.text() not in ("", "/"):
        first, *segments = path.text().removesuffix("/").split("/")
        if first or not all(map(names.SUBDOMAIN.fits, segments)):
            yield path, "must start with '/' and hold only lower-case letters, digits and '-./'"


def _columns(holder: Node, path_key: str) -> FieldErrors:
    for column in holder.each("additionalPrinterColumns"):
        yield from names.required(column.at("name"))
        yield from names.one_of(column.at("type"), _COLUMN_TYPES, optional=False)
        yield from names.one_of(column.at("format"), _COLUMN_FORMATS)
        if not column.text(path_key).startswith("."):
            yield column.at(path_key), "must be a path that starts with '.'"


def _scale(scale: Node) -> FieldErrors:
    if scale.value is None:
        return
    homes: dict[str, tuple[str, ...]]
    homes = {"specReplicasPath": (".spec.",), "statusReplicasPath": (".status.",)}
    if scale.get("labelSelectorPath"):
        homes["labelSelectorPath"] = (".spec.", ".status.")
    for key, prefixes in homes.items():
        if not scale.text(key).startswith(prefixes):
            yield scale.at(key), f"must be a path that starts with {' or '.join(prefixes)}"


def _selectable_fields(version: Node) -> FieldErrors:
    paths = [field.at("jsonPath") for field in version.each("selectableFields")]
    if len(paths) > _MAX_SELECTABLE_FIELDS:
        yield version.at("selectableFields"), f"may have at most {_MAX_SELECTABLE_FIELDS} items"
    yield from names.distinct(paths)
    for path in paths:
        target = expressions.field_at(version.get("schema", "openAPIV3Schema") or {}, path.text())
        scalar = target and target.get("type") in ("string", "integer", "boolean")
        if not scalar or path.text().startswith(".metadata.") or "[" in path.text():
            yield path, "must lead to a string, integer or boolean field outside metadata"
