"""The first packaging of an operator: a base CSV, a bundle and a CI workflow."""

import re
from collections.abc import Sequence
from importlib import metadata, resources
from pathlib import Path
from string import Template

from olmkit import yamlio
from olmkit.api.crd import converts
from olmkit.api.csv import containers, deployments
from olmkit.bundle.generate.bundle import BASE_SUFFIX, Settings, check_package_name, generate_bundle
from olmkit.bundle.generate.csv import new_base
from olmkit.bundle.generate.inputs import collect
from olmkit.bundle.generate.plan import Generated
from olmkit.bundle.model import CRD_KIND, CSV_KIND
from olmkit.errors import InputError
from olmkit.objects import Object
from olmkit.oci.reference import Reference
from olmkit.yamlio import Document

PLACEHOLDER_IMAGE = "registry.k8s.io/pause:3.10"
_STARTER = ("crd.yaml", "operator.yaml", "rbac.yaml", "sample.yaml")


def scaffold(
    folder: Path,
    manifests: Sequence[Document] | None = None,
    *,
    package: str = "",
    version: str = "0.1.0",
    image: str = PLACEHOLDER_IMAGE,
) -> Generated:
    """The files to add to a project. Without `manifests`, starter ones in deploy/ are among them.

    It refuses if one of the files exists with other content, so no work is ever overwritten.
    """
    package = package or re.sub("[^a-z0-9]+", "-", folder.resolve().name.lower()).strip("-")
    check_package_name(package)
    made: dict[Path, str | bytes] = {}
    if manifests is None:
        Reference.parse(image)
        made |= {folder / "deploy" / name: _render(name, package, image) for name in _STARTER}
        manifests = [d for path, text in made.items() for d in yamlio.parse(text, file=str(path))]
    inputs = collect(manifests)
    settings = Settings(
        package=package,
        version=version,
        channels=["stable"],
        default_channel="stable",
        project=folder,
        kustomize_dir=folder / "config" / "manifests",
        output_dir=folder / "bundle",
    )
    if not inputs.of_kind("Deployment", CSV_KIND):
        raise InputError("the manifests hold no Deployment, so there is no operator to package")
    objects = [document.value for document in inputs.documents]
    base = settings.kustomize_dir / "bases" / f"{package}{BASE_SUFFIX}"
    if not inputs.of_kind(CSV_KIND):
        text = _base(package, objects)
        if not base.is_file():
            made[base] = text
            inputs.documents += yamlio.parse(text, file=str(base))
    bundle = generate_bundle(inputs.documents, settings)
    made |= bundle.files
    made[folder / ".github/workflows/olmkit.yaml"] = _workflow(package, objects)
    generated = Generated(made, [*inputs.findings, *bundle.findings], record=bundle.record)
    for path in generated.clashes():
        advice = "update a bundle with `olmkit bundle generate`, or remove the file"
        raise InputError(f"exists already, with other content; {advice}", file=path)
    return generated


def _workflow(package: str, objects: Sequence[Object]) -> str:
    """It runs real pods unless an image is still a placeholder, ours or kubebuilder's."""
    inner = (it for obj in objects if obj["kind"] == CSV_KIND for it in deployments(obj))
    workloads = [*(obj for obj in objects if obj["kind"] == "Deployment"), *inner]
    images = {str(it.get("image")) for workload in workloads for it in containers(workload)}
    if images & {PLACEHOLDER_IMAGE, "controller", "controller:latest"}:
        advice, flags = "Once the bundle names your own image, add --pods real to run it.", ""
    else:
        advice = "To test a build that is not pushed yet, add --image NAME=docker:NAME."
        flags = " --pods real"
    return _render("workflow.yaml", package, "", advice=advice, flags=flags)


def _base(package: str, objects: Sequence[Object]) -> str:
    csv = new_base(package, _install_modes(objects))
    has_betas = any(obj.get("apiVersion") == "apiextensions.k8s.io/v1beta1" for obj in objects)
    csv["spec"]["minKubeVersion"] = "1.16.0" if has_betas else "1.21.0"
    return _render("base-header.yaml", package, "") + yamlio.dump(csv)


def _install_modes(objects: Sequence[Object]) -> list[str]:
    """The install modes that the manifests suggest. A conversion webhook allows only one."""
    if any(obj["kind"] == CRD_KIND and converts(obj) for obj in objects):
        return ["AllNamespaces"]
    deployments = (obj for obj in objects if obj["kind"] == "Deployment")
    variables = (v for obj in deployments for it in containers(obj) for v in it.get("env", ()))
    if any(variable.get("name") == "WATCH_NAMESPACE" for variable in variables):
        return ["AllNamespaces", "OwnNamespace", "SingleNamespace"]
    is_wide = any(obj["kind"] == "ClusterRoleBinding" for obj in objects)
    return ["AllNamespaces" if is_wide else "OwnNamespace"]


def _render(name: str, package: str, image: str, **more: str) -> str:
    words = re.findall("[a-z][a-z0-9]*", package.removesuffix("-operator")) or ["sample"]
    kind = "".join(map(str.capitalize, words))
    singular = kind.lower()
    template = (resources.files(__name__) / "templates" / name).read_text(encoding="utf-8")
    return Template(template).substitute(
        more,
        package=package,
        kind=kind,
        singular=singular,
        plural=singular + ("es" if singular.endswith(("s", "x", "ch", "sh")) else "s"),
        image=image,
        olmkit=metadata.version("olmkit"),
    )
