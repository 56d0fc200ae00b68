"""`olmkit bundle render`: the manifests of a bundle, and what would keep them from applying."""

from pathlib import Path

from olmkit.bundle import layout
from olmkit.bundle.v1.contents import read_contents
from olmkit.bundle.v1.installer import installer_rbac as account_for
from olmkit.bundle.v1.render import render
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.lint.apiserver import names
from olmkit.lint.report import local_folder, relocated
from olmkit.lint.validate import validate
from olmkit.objects import Object, name_of
from olmkit.oci.options import RegistryOptions

_ABOUT_APPLYING = ("bundle-api-missing", "object-rendered-twice")


def render_manifests(
    reference: str | Path,
    namespace: str,
    *,
    installer_rbac: bool = False,
    registry: RegistryOptions | None = None,
) -> tuple[list[Object], list[Finding]]:
    """It raises OlmkitError if v1 refuses the bundle, and blocks while it asks a registry."""
    if not names.LABEL.fits(namespace):
        raise InputError(f"the namespace {names.LABEL.complaint(namespace)}")
    folder, _ = local_folder(reference, registry)
    contents = read_contents(folder)
    if not contents.csvs and (versions := layout.bundles_of_package(folder)):
        raise InputError(
            f"a package; name one of its versions, such as {versions[-1]}", file=folder
        )
    rendering = render(contents, namespace)
    if rendering.refusals:
        refusals = [relocated(it.finding, folder, reference) for it in rendering.refusals]
        if not contents.csvs:
            raise InputError("no bundle could be read here", file=reference, findings=refusals)
        raise OlmkitError(f"OLM v1 refuses {reference}", findings=refusals)
    findings = [
        relocated(finding, folder, reference)
        for finding in validate(folder, olm="v1").findings
        if finding.severity == "error" or finding.id in _ABOUT_APPLYING
    ]
    objects, name = list(rendering.objects), name_of(contents.csvs[-1].value)
    if installer_rbac:
        objects = account_for(objects, namespace, package=contents.package, bundle=name)
    return objects, findings
