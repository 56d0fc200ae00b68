"""The library for asyncio. `olmkit` has a blocking twin of each function.

A verdict, good or bad, is returned. `InputError` means that an argument or a file cannot be used,
and `OlmkitError` that the work could not be done. Durations are in seconds.
"""

import asyncio
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from olmkit.errors import InputError
from olmkit.oci.options import RegistryOptions

if TYPE_CHECKING:
    from olmkit.api.v1 import Olm
    from olmkit.diagnosis.diagnose import Report as Diagnosis
    from olmkit.kube.client import Client
    from olmkit.lint.report import Report as Validation
    from olmkit.olm.install.converge import Outcome as OlmChange
    from olmkit.olm.status import Status as OlmStatus
    from olmkit.olm.uninstall.remove import Removal as OlmRemoval
    from olmkit.resolver.v0.resolve import Resolution
    from olmkit.resolver.v1.resolve import Resolution as V1Resolution
    from olmkit.testing.results import Report

__all__ = [
    "diagnose",
    "install_olm",
    "olm_status",
    "resolve",
    "test",
    "uninstall_olm",
    "upgrade_olm",
    "validate",
]

_Path = str | os.PathLike[str]


async def test(
    *paths: _Path,
    package: str | Sequence[str] | None = None,
    channel: str | Sequence[str] | None = None,
    version: str | None = None,
    from_version: str | Sequence[str] | None = None,
    olm: "Olm | Sequence[Olm]" = "v0",
    k8s_versions: Sequence[str] = (),
    openshift: str | Sequence[str] | None = None,
    skip: Collection[str] = (),
    install_mode: str | Sequence[str] | None = None,
    apply: Sequence[_Path] = (),
    catalogs: Sequence[_Path] = (),
    pods: Literal["simulated", "real"] = "simulated",
    images: Mapping[str, _Path] | None = None,
    egress: bool = False,
    install_olm: bool = False,
    olm_version: str | None = None,
    olm_manifests: _Path | None = None,
    run: str | None = None,
    run_for: float | None = None,
    env: Sequence[str] = (),
    check: str | None = None,
    check_timeout: float = 600,
    create_examples: bool | None = None,
    ignore: Collection[str] = (),
    strict: bool = False,
    jobs: int | None = None,
    kubeconfig: _Path | None = None,
    context: str | None = None,
    push_to: str | None = None,
    registry: RegistryOptions | None = None,
    timeout: float = 120,
) -> "Report":
    """Lint, install, upgrade and uninstall operators, as `olmkit test` does.

    It starts a sandbox unless `kubeconfig` or `context` names a cluster. With `pods="real"`,
    `images` maps the names of images to the local builds that stand in for them.
    """
    # Otherwise `run_tests` loads this in a thread while the sandbox's modules load. pytest parses
    # each module that it imports, and Python 3.11's parser can fail in two threads at once.
    from olmkit.testing import package_runner  # noqa: F401
    from olmkit.testing.options import Options
    from olmkit.testing.runner import run_tests

    _require_lists(
        k8s_versions=k8s_versions, skip=skip, apply=apply, catalogs=catalogs, env=env, ignore=ignore
    )
    options = Options(
        packages=_listed(package),
        channels=_listed(channel),
        version=version,
        from_versions=_listed(from_version),
        olms=[olm] if isinstance(olm, str) else olm,
        push_to=push_to,
        k8s_versions=k8s_versions,
        openshift=_listed(openshift),
        skip=skip,
        install_modes=_listed(install_mode),
        apply=[Path(path) for path in apply],
        catalogs=[os.fspath(catalog) for catalog in catalogs],
        pods=pods,
        images={name: os.fspath(source) for name, source in (images or {}).items()},
        egress=egress,
        install_olm=install_olm,
        olm_version=olm_version,
        olm_manifests=os.fspath(olm_manifests) if olm_manifests else None,
        run=run,
        run_for=run_for,
        env=env,
        check=check,
        check_timeout=check_timeout,
        create_examples=create_examples,
        ignore=ignore,
        strict=strict,
        jobs=jobs,
        kubeconfig=os.fspath(kubeconfig) if kubeconfig else None,
        context=context,
        registry=registry or RegistryOptions(),
        timeout=timeout,
    )
    return await run_tests(_some(paths), options)


test.__test__ = False  # type: ignore[attr-defined]  # or pytest would collect it where imported


async def validate(
    *bundles: _Path,
    k8s_version: str | None = None,
    select_optional: str = "",
    ignore: Collection[str] = (),
    strict: bool = False,
    registry: RegistryOptions | None = None,
    olm: "Olm" = "v0",
    openshift: str | None = None,
    only_newest: bool = False,
) -> "Validation":
    """Check bundle folders, package folders or images, as `olmkit bundle validate` does."""
    from olmkit.lint import validate as checks

    _require_lists(ignore=ignore)
    if olm not in ("v0", "v1"):
        raise InputError(f"olm is {olm!r}, but must be 'v0' or 'v1'")
    references = [os.fspath(bundle) for bundle in _some(bundles)]
    return await asyncio.to_thread(
        checks.validate,
        *references,
        k8s_version=k8s_version,
        openshift=openshift,
        only_newest=only_newest,
        select=select_optional,
        olm=olm,
        ignore=ignore,
        strict=strict,
        registry=registry,
    )


async def resolve(
    *packages: str,
    catalogs: Mapping[str, _Path],
    files: Sequence[_Path] = (),
    channel: str | Sequence[str] = "",
    namespace: str | None = None,
    registry: RegistryOptions | None = None,
    olm: "Olm" = "v0",
    version: str = "",
    installed: str = "",
    self_certified: bool = False,
) -> "Resolution | V1Resolution":
    """What OLM would install for `packages` and the Subscriptions in `files`, with no cluster.

    `catalogs` maps the name of each CatalogSource to a folder, a file or an image.

    With `olm="v1"` it gives the next bundle of one package, and `files` hold ClusterCatalogs and a
    ClusterExtension. Only v1 takes several channels, `version`, `installed` and `self_certified`.
    """
    from olmkit.catalog.load.sources import open_catalog
    from olmkit.resolver.v0 import offline
    from olmkit.resolver.v1 import offline as extensions
    from olmkit.resolver.v1.resolve import Request

    channels = list(filter(None, [channel] if isinstance(channel, str) else channel))
    if olm not in ("v0", "v1"):
        raise InputError(f"olm is 'v0' or 'v1', not {olm!r}")
    if olm == "v1" and (len(packages) > 1 or namespace):
        raise InputError("OLM v1 resolves one package at a time, and takes no namespace")
    if olm == "v0" and (len(channels) > 1 or version or installed or self_certified):
        raise InputError("several channels, version, installed and self_certified need olm='v1'")

    def work() -> "Resolution | V1Resolution":
        opened = {name: open_catalog(os.fspath(ref), registry) for name, ref in catalogs.items()}
        read = extensions.read_objects if olm == "v1" else offline.read_objects
        objects = [obj for path in files for obj in read(Path(path))]
        if olm == "v1":
            request = Request("".join(packages), channels, version, self_certified)
            return extensions.resolve_objects(opened, objects, request, installed)
        objects += (
            offline.subscription_to(it, opened, channel="".join(channels)) for it in packages
        )
        return offline.resolve_objects(opened, objects, namespace=namespace)

    _require_lists(files=files)
    return await asyncio.to_thread(work)


async def diagnose(
    package: str | None = None,
    *,
    namespace: str | None = None,
    dump: _Path | None = None,
    olm: "Olm | None" = None,
    k8s_version: str | None = None,
    openshift: str | None = None,
    catalogs: Mapping[str, _Path] | None = None,
    ignore: Collection[str] = (),
    strict: bool = False,
    registry: RegistryOptions | None = None,
    kubeconfig: _Path | None = None,
    context: str | None = None,
    timeout: float = 120,
) -> "Diagnosis":
    """Name what is stuck, as `olmkit doctor` does: on a cluster, or in `dump`. It only reads."""
    from olmkit.diagnosis import diagnose as rules
    from olmkit.diagnosis.planning.question import Question
    from olmkit.diagnosis.scope import Scope
    from olmkit.diagnosis.snapshot.collect import collect
    from olmkit.diagnosis.snapshot.dump import read_dump
    from olmkit.operators.planning import read_contents

    _require_lists(ignore=ignore)
    if olm not in (None, "v0", "v1"):
        raise InputError(f"olm is `v0`, `v1` or None for both, not {olm!r}")
    scope = Scope(namespace, package)
    named = {name: os.fspath(reference) for name, reference in (catalogs or {}).items()}
    question = await asyncio.to_thread(Question.of, k8s_version, openshift, named, registry)
    if dump:
        snapshot = await asyncio.to_thread(read_dump, Path(dump))
        await read_contents(None, snapshot, scope, question, registry=registry, timeout=timeout)
    else:
        async with _connect(kubeconfig, context) as client:
            snapshot = await collect(client, scope, olm=olm, timeout=timeout)
            await read_contents(
                client, snapshot, scope, question, registry=registry, timeout=timeout
            )
    return rules.diagnose(snapshot, scope, olm=olm, ignore=ignore, strict=strict, question=question)


async def install_olm(
    version: str | None = None,
    *,
    olm: "Olm" = "v0",
    manifests: _Path | None = None,
    image_mirrors: Mapping[str, str] | None = None,
    default_catalog: bool | None = None,
    ignore: Collection[str] = (),
    wait: bool = True,
    dry_run: bool = False,
    kubeconfig: _Path | None = None,
    context: str | None = None,
    timeout: float = 120,
) -> "OlmChange":
    """Install upstream OLM, or finish an install that was interrupted."""
    from olmkit.olm.install.converge import Options, install

    _require_lists(ignore=ignore)
    options = Options(
        olm=olm,
        version=version,
        manifests=manifests,
        image_mirrors=image_mirrors,
        default_catalog=default_catalog,
        ignore=ignore,
        wait=wait,
        dry_run=dry_run,
        timeout=timeout,
    )
    async with _connect(kubeconfig, context) as client:
        return await install(client, options)


async def upgrade_olm(
    version: str | None = None,
    *,
    olm: "Olm" = "v0",
    allow_downgrade: bool = False,
    manifests: _Path | None = None,
    image_mirrors: Mapping[str, str] | None = None,
    default_catalog: bool | None = None,
    ignore: Collection[str] = (),
    wait: bool = True,
    dry_run: bool = False,
    kubeconfig: _Path | None = None,
    context: str | None = None,
    timeout: float = 120,
) -> "OlmChange":
    """Replace upstream OLM with another release. Installed operators keep running."""
    from olmkit.olm.install.converge import Options, upgrade

    _require_lists(ignore=ignore)
    options = Options(
        olm=olm,
        version=version,
        manifests=manifests,
        image_mirrors=image_mirrors,
        default_catalog=default_catalog,
        ignore=ignore,
        wait=wait,
        dry_run=dry_run,
        timeout=timeout,
    )
    async with _connect(kubeconfig, context) as client:
        return await upgrade(client, options, allow_downgrade=allow_downgrade)


async def olm_status(
    *,
    olm: "Olm" = "v0",
    kubeconfig: _Path | None = None,
    context: str | None = None,
    timeout: float = 120,
) -> "OlmStatus":
    """OLM's version and state, however far its install got."""
    from olmkit.olm.status import status

    async with _connect(kubeconfig, context) as client:
        return await status(client, olm=olm, timeout=timeout)


async def uninstall_olm(
    *,
    olm: "Olm" = "v0",
    force: bool = False,
    dry_run: bool = False,
    kubeconfig: _Path | None = None,
    context: str | None = None,
    timeout: float = 120,
) -> "OlmRemoval":
    """Remove OLM. Without `force` it raises if an operator or a workload would be lost."""
    from olmkit.olm.uninstall.remove import uninstall

    async with _connect(kubeconfig, context) as client:
        return await uninstall(client, olm=olm, force=force, dry_run=dry_run, timeout=timeout)


def _connect(
    kubeconfig: _Path | None, context: str | None
) -> AbstractAsyncContextManager["Client"]:
    from olmkit.kube.client import connect

    return connect(kubeconfig, context)


def _some(paths: Sequence[_Path]) -> Sequence[_Path]:
    if not paths:
        raise InputError("name at least one folder or image")
    return paths


def _listed(value: str | Sequence[str] | None) -> Sequence[str]:
    return [value] if value and isinstance(value, str) else value or ()


def _require_lists(**arguments: object) -> None:
    """A string satisfies `Sequence[str]`, and would be taken letter by letter."""
    for name, value in arguments.items():
        if isinstance(value, str):
            raise TypeError(f"{name} takes a list, such as [{value!r}]")
