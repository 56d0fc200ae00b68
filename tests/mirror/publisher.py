"""A publisher's registry with three operators, of which `widget` requires `gadget`."""

import asyncio
import json
import re
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from olmkit import yamlio
from olmkit.bundle.image import push_bundle
from olmkit.bundle.load import load_bundle
from olmkit.catalog.image import CONFIGS_LABEL
from olmkit.catalog.load.sources import open_catalog
from olmkit.oci import registry as oci
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference
from tests import builders, images
from tests.registry import Registry

PLAIN = RegistryOptions(use_http=True)
VERSIONS = {"widget": ("1.0.0", "1.1.0", "1.2.0"), "gadget": ("2.0.0",), "other": ("3.0.0",)}
SERVE = {"Entrypoint": ["/bin/opm"], "Cmd": ["serve", "/configs", "--cache-dir=/tmp/cache"]}


@dataclass
class Published:
    registry: Registry
    blobs: list[dict]
    folder: Path
    catalog: str
    """Its image, for two platforms."""
    operators: dict[str, str]
    """The image of each bundle's operator, which only the bundle's CSV names."""


def publish(registry, scratch, offered=VERSIONS, base=None, opm=()):
    """`base` is the first layer of every operator's image, and `opm` are those of the catalog's."""
    base = base or images.tar(images.file("base", "shared by all"))
    blobs, operators = [], {}
    for package, versions in offered.items():
        definition = builders.crd(package.title(), "mirror.example.com")
        required = {"group": "mirror.example.com", "version": "v1", "kind": "Gadget"}
        provided = required | {"kind": package.title()}
        properties = [{"type": "olm.gvk", "value": provided}]
        if package == "widget":
            properties.append({"type": "olm.gvk.required", "value": required})
        own = builders.catalog_blobs(package, *versions, properties=properties)
        for blob, version, previous in zip(own[2:], versions, (None, *versions), strict=False):
            image = _push_operator(registry, package, version, base)
            csv = builders.csv(package, version, owns=[definition], replaces=previous, image=image)
            folder = builders.write_bundle(scratch / "bundles" / blob["name"], csv, definition)
            name = f"{registry.host}/acme/{package}-bundle:v{version}"
            blob["image"] = str(asyncio.run(push_bundle(load_bundle(folder), name, PLAIN)))
            described = {"installModes": csv["spec"]["installModes"]}  # for OLM's package server
            blob["properties"].append({"type": "olm.csv.metadata", "value": described})
            operators[blob["name"]] = image
        blobs += own
    folder = builders.write_yaml(scratch / "catalog" / "catalog.yaml", *blobs).parent
    catalog = push_catalog(registry, "acme/catalog:v1", blobs, opm)
    return Published(registry, blobs, folder, catalog, operators)


def _push_operator(registry, package, version, base):
    """Widget's are named by digest, and the others by tag."""
    settings = {"Cmd": ["/bin/sleep", "inf"]}
    layers = [base, images.tar(images.file("version", f"{package} {version}"))]
    name = images.push_index(registry, f"acme/{package}:{version}", _platforms(layers, settings))
    return f"{name}@{digest(name)}" if package == "widget" else name


def push_catalog(registry, name, blobs, opm=()):
    content = images.file("configs/all.yaml", yamlio.dump_all(blobs))
    layers = [*opm, images.tar(images.folder("configs"), content)]
    settings = SERVE | {"Labels": {CONFIGS_LABEL: "/configs"}}
    return images.push_index(registry, name, _platforms(layers, settings))


def _platforms(layers, settings):
    return {f"linux/{it}": images.Image(layers, settings, it) for it in ("amd64", "arm64")}


def fetch(image, path):
    """Read from a registry without olmkit's client."""
    reference = Reference.parse(image)
    url = f"http://{reference.host}/v2/{reference.repository}/{path}"
    request = urllib.request.Request(url, headers={"Accept": ", ".join(oci.MANIFEST_TYPES)})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return reply.read()


def digest(image):
    return oci.digest_of(fetch(image, f"manifests/{Reference.parse(image).version}"))


def contents(image, version=None):
    """Every manifest and blob of an image."""
    content = fetch(image, f"manifests/{version or Reference.parse(image).version}")
    manifest, found = json.loads(content), {content}
    for item in manifest.get("manifests", ()):
        found |= contents(image, item["digest"])
    for blob in [manifest["config"], *manifest["layers"]] if "config" in manifest else ():
        found.add(fetch(image, f"blobs/{blob['digest']}"))
    return found


def bundles_in(image):
    packages = open_catalog(image, PLAIN).packages.values()
    return sorted(name for package in packages for name in package.bundles)


class Requests:
    """The requests that a registry has answered since this was made, such as `GET /v2/`."""

    def __init__(self, registry):
        self._log = registry.storage.with_name("registry.log")
        self._start = self._log.stat().st_size

    def matching(self, pattern):
        lines = re.findall(r'\] "(\w+ \S+) HTTP', self._log.read_bytes()[self._start :].decode())
        return [line for line in lines if re.search(pattern, line)]
