"""Getting the bundle that a command names, and the index that its dependencies come from."""

import base64
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from olmkit import events, files
from olmkit.bundle.image import pull_bundle
from olmkit.bundle.layout import find_packages, is_bundle, is_legacy_version
from olmkit.bundle.load import load_bundle
from olmkit.bundle.model import Bundle
from olmkit.catalog.image import opm_image
from olmkit.catalog.load import sources
from olmkit.catalog.model import Catalog
from olmkit.errors import InputError, OlmkitError
from olmkit.kube.client import Client
from olmkit.kube.kinds import SECRET
from olmkit.objects import dig
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference, is_reference
from olmkit.oci.registry import Registries


def load_folder(reference: str) -> Bundle | None:
    """The bundle in a folder, or None if the reference names an image."""
    if sources.is_image(reference) and is_reference(reference):
        return None
    path = Path(reference)
    if not is_bundle(path) and not is_legacy_version(path):
        if find_packages(path) != [path / "bundle"]:
            raise InputError("not a bundle: name the folder of one version", file=path)
        path /= "bundle"
    return load_bundle(path)


@asynccontextmanager
async def registries(
    client: Client, options: RegistryOptions, pull_secret: str | None, ca_secret: str | None
) -> AsyncIterator[Registries]:
    """Registry access with the cluster's Secrets too, since olmkit pulls in place of a node."""
    if pull_secret:
        try:
            login = json.loads(await _read_secret(client, pull_secret, ".dockerconfigjson"))
        except ValueError:
            raise InputError(f"the login in Secret {pull_secret} is not JSON") from None
        options = replace(options, pull_secrets=[login, *options.pull_secrets])
    with TemporaryDirectory(prefix="olmkit-") as scratch:
        if ca_secret:
            trusted = [await _read_secret(client, ca_secret, "cert.pem")]
            trusted += [files.read(options.ca_file)] if options.ca_file else []
            ca_file = Path(scratch, f"{ca_secret}.pem")
            ca_file.write_bytes(b"\n".join(trusted))
            options = replace(options, ca_file=ca_file)
        async with Registries(options) as access:
            yield access


async def pull(access: Registries, reference: str) -> Bundle:
    with events.task(f"Pull {reference}"):
        return await pull_bundle(access, reference)


async def dependencies(access: Registries, bundle: Bundle, image: str | None) -> Catalog | None:
    """The catalog in the pod's image, if it has one and the bundle could need it."""
    if not image or _is_plain_opm(image) or not bundle.has_dependencies:
        return None
    try:
        return await sources.pull_catalog(access, image)
    except OlmkitError as error:  # a plain opm image, or a mirror that only the nodes reach
        events.note(f"Dependencies must come from the cluster's catalogs: {error}")
        return None


def _is_plain_opm(image: str) -> bool:
    return is_reference(image) and Reference.parse(image).name == Reference.parse(opm_image()).name


async def _read_secret(client: Client, name: str, key: str) -> bytes:
    secret = await client.get(SECRET, name)
    if not (data := dig(secret, "data", key)):
        fault = f"has no key {key}" if secret else "does not exist"
        raise InputError(f"Secret {name} in namespace {client.namespace} {fault}")
    return base64.b64decode(data)
