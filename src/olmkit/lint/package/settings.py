"""The pipeline's own files: ci.yaml, release-config.yaml and the catalog templates."""

from collections.abc import Collection

from olmkit import yamlio
from olmkit.bundle.layout import TEMPLATES
from olmkit.catalog.spelling import meant_key
from olmkit.errors import InputError
from olmkit.findings import Finding
from olmkit.lint.node import Node, items_of, repeated
from olmkit.lint.package.folder import PackageFolder, PackageRules, for_openshift
from olmkit.lint.subject import Findings
from olmkit.yamlio.shapes import Record, Shape

rule = PackageRules()

_MODE = "updateGraph"

# A Record takes no other keys, a set lists the allowed strings, and a list is of its one item.
_TEMPLATE_TYPES = {"olm.template.basic", "olm.semver"}
_MAPPING = {"template_name": str, "catalog_names": [str], "type": _TEMPLATE_TYPES}
_SETTINGS = {
    "reviewers": [str],
    "merge": bool,
    "cert_project_id": str,
    "fbc": Record(
        enabled=bool,
        version_promotion_strategy={"review-needed", "always", "never"},
        catalog_mapping=[_MAPPING],
    ),
    # `update_graph` checks the first of these, and only OperatorHub.io reads the others.
    **dict.fromkeys((_MODE, "addReviewers", "packagemanifestClusterVersionLabel"), object),
}
_ADDITION = {
    **dict.fromkeys(("template_name", "defaultChannel", "replaces", "skipRange"), str),
    "channels": [str],
    "skips": [str],
}
_RELEASE = Record(merge=bool, catalog_templates=[_ADDITION])
_REQUIRED = {"template_name", "catalog_names", "type", "channels", "catalog_templates"}
_TYPES: dict[type, type] = {set: str, list: list, dict: dict, Record: dict}
_NOUNS = {str: "a string", bool: "true or false", list: "a list", dict: "a mapping"}
_SEMVER_CHANNELS = ("Candidate", "Fast", "Stable")


@rule
def the_settings_fit_their_schema(package: PackageFolder) -> Findings:
    if package.settings.value is not None:
        yield from _check(package.settings, _SETTINGS)


@rule
def the_mode_suits_the_package(package: PackageFolder) -> Findings:
    mode = package.settings.at(_MODE)
    if package.has_templates:
        if mode.value is not None:
            message = f"{_MODE} is set, but with fbc.enabled the templates give the edges"
            yield _error(mode, message, f"Remove {_MODE}.")
    elif mode.value is None:
        if package.settings.value is not None and len(package.releases) > 1:
            yield mode.warning(
                "package-settings-invalid",
                f"{_MODE} is not set, and publishing pipelines differ in what they assume",
                f"Add `{_MODE}: replaces-mode`, which olmkit assumes, or `semver-mode`.",
            )
    elif mode.value not in ("replaces-mode", "semver-mode"):
        message, remedy = f"{_MODE} is {mode.value}", "Use replaces-mode or semver-mode."
        is_known = mode.value == "semver-skippatch"
        yield for_openshift(mode, message, remedy) if is_known else _error(mode, message, remedy)


@rule
def each_catalog_has_one_template(package: PackageFolder) -> Findings:
    names = (it for it in items_of(_mappings(package), "catalog_names") if it.text())
    for name in repeated(names):
        yield _error(name, f"the catalog {name.value} is listed twice", "Give it one template.")


@rule
def the_newest_version_can_be_released(package: PackageFolder) -> Findings:
    """The pipeline reads a release-config.yaml once, when its version is added."""
    if not package.newest or not (file := package.newest.path / "release-config.yaml").is_file():
        return
    try:
        config = next(map(Node.of, yamlio.load(file)), None)
    except InputError as error:
        yield _unreadable(error)
        return
    if config is None:
        return
    if not package.has_templates:
        message = "there is a release-config.yaml, but ci.yaml does not set fbc.enabled"
        yield for_openshift(config, message, "Enable it, or remove the file.")
        return
    yield from _check(config, _RELEASE)
    types = {it.text("template_name"): it.get("type") for it in _mappings(package)}
    for addition in config.each("catalog_templates"):
        if (name := addition.text("template_name")) and name not in types:
            yield _error(
                addition.at("template_name"),
                f"fbc.catalog_mapping in ci.yaml has no template {name}{_hint(name, types)}",
                "Correct the name, or add the template there.",
            )
        for channel in addition.each("channels") if types.get(name) == "olm.semver" else ():
            if channel.value not in _SEMVER_CHANNELS:
                message = f"a semver template has no channel {channel.value}"
                yield _error(channel, message, f"Use one of {', '.join(_SEMVER_CHANNELS)}.")


@rule
def the_templates_can_be_read(package: PackageFolder) -> Findings:
    for mapping in _mappings(package) if package.has_templates else ():
        if not (name := mapping.text("template_name")):
            continue
        if not (file := package.path / TEMPLATES / name).is_file():
            # The pipeline starts a template itself for a version that asks to be released.
            if not any((it / "release-config.yaml").is_file() for it in package.folders):
                message = f"there is no template {name} in {TEMPLATES}/"
                node = mapping.at("template_name")
                yield node.warning(
                    "package-settings-invalid", message, "Add it, or correct the name."
                )
            continue
        try:
            templates = list(map(Node.of, yamlio.load(file)))
        except InputError as error:
            yield _unreadable(error)
            continue
        schema = next((it.text("schema") or it.text("Schema") for it in templates), "")
        if mapping.text("type") in _TEMPLATE_TYPES and schema != mapping.get("type"):
            message = f"the type is {mapping.get('type')}, but the schema of {name} is {schema!r}"
            yield _error(mapping.at("type"), message, "Make the two agree.")


def _mappings(package: PackageFolder) -> list[Node]:
    return package.settings.each("fbc", "catalog_mapping")


def _check(node: Node, shape: Shape) -> Findings:
    """Unlike Go's decoder, the pipeline's JSON schemas refuse a null and a key in another case."""
    where = node.where or "the file"
    expected = shape if isinstance(shape, type) else _TYPES[type(shape)]
    if not isinstance(node.value, expected):
        yield _error(node, f"{where} must be {_NOUNS[expected]}")
    elif isinstance(shape, set) and node.value not in shape:
        yield _error(node, f"{where} is {node.value}", f"Use one of {', '.join(sorted(shape))}.")
    elif isinstance(shape, list):
        if not node.value and node.key != "catalog_mapping":
            yield _error(node, f"{where} is empty", "Add an item, or remove the key.")
        for item in node.each():
            yield from _check(item, shape[0])
    elif isinstance(shape, dict):
        yield from _check_keys(node, shape)


def _check_keys(node: Node, shape: dict[str, Shape]) -> Findings:
    for key in (key for key in shape if key in _REQUIRED and key not in node.value):
        yield _error(node, f"{node.at(key).where} is missing", "Add it.")
    for item in node.each():
        if item.key in shape:
            yield from _check(item, shape[item.key])
        else:
            yield item.finding(
                "package-settings-invalid",
                "error" if isinstance(shape, Record) else "warning",
                f"{item.where} is not a setting{_hint(item.key, shape)}",
                "Correct the key, or remove it.",
            )


def _hint(name: str, known: Collection[str]) -> str:
    meant = meant_key(name, known)
    return f"; did you mean {meant}?" if meant else ""


def _error(node: Node, message: str, remedy: str = "Correct the value.") -> Finding:
    return node.error("package-settings-invalid", message, remedy)


def _unreadable(error: InputError) -> Finding:
    return Finding(
        "package-settings-invalid", "error", error.cause, file=error.file, line=error.line
    )
