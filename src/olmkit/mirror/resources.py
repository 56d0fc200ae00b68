"""The files that make a cluster use a mirror.

Each catalog and each source registry has files and objects of its own, so what a later run writes
and a user applies never takes away what an earlier one gave.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from olmkit import yamlio
from olmkit.api.kinds import CATALOG_SOURCE
from olmkit.api.v1 import CLUSTER_CATALOG
from olmkit.mirror.names import InRegistry
from olmkit.objects import Kind, Object, name_of
from olmkit.oci.reference import Reference

_OPENSHIFT = "config.openshift.io/v1"
_MIRROR_SETS = {
    "imageDigestMirrors": Kind(_OPENSHIFT, "ImageDigestMirrorSet", "imagedigestmirrorsets", False),
    "imageTagMirrors": Kind(_OPENSHIFT, "ImageTagMirrorSet", "imagetagmirrorsets", False),
}
_CERTIFICATE = re.compile("-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)

File = tuple[str, str]
"""A relative path, and its content."""


@dataclass(frozen=True, slots=True)
class Access:
    """How olmkit reached the mirror, and so how a node has to."""

    scheme: str = "https"
    is_verified: bool = True
    authorities: str = ""
    """The text of `--ca-file`."""


def catalog_object_name(target: Reference) -> str:
    """The name of a catalog's CatalogSource and ClusterCatalog. Its content does not change it."""
    leaf = target.repository.rpartition("/")[2]
    return _name(leaf if target.tag == "latest" else f"{leaf}-{target.tag}", str(target))


def catalog_files(target: Reference, digest: str, namespace: str, extracted: str) -> Iterator[File]:
    """They name the image by digest, so that applying them again is what updates a cluster."""
    name, image = catalog_object_name(target), str(target.pinned(digest))
    pod: Object = {"securityContextConfig": "restricted"}
    if extracted:
        pod["extractContent"] = {"catalogDir": extracted}
    spec = {"sourceType": "grpc", "image": image, "grpcPodConfig": pod}
    yield _manifest(CATALOG_SOURCE.new(name, namespace, spec=spec))
    source = {"type": "Image", "image": {"ref": image}}
    yield _manifest(CLUSTER_CATALOG.new(name, spec={"source": source}))


def mirror_files(mirror: InRegistry, hosts: Iterable[str], access: Access) -> Iterator[File]:
    """The settings that send pulls from each of the hosts to the mirror."""
    # Only certificates are copied, since a PEM file may hold a key too.
    authorities = "".join(f"{it}\n" for it in _CERTIFICATE.findall(access.authorities))
    trust = ['ca = "ca.crt"'] if authorities else []
    if access.scheme == "https" and not access.is_verified:
        trust = ["skip_verify = true"]
    origin = f"{access.scheme}://{mirror.host}"
    containerd = {}
    for host in hosts:
        location = mirror.mirror_of(host)
        name = _name(f"olmkit-{host}", location)
        for key, kind in _MIRROR_SETS.items():
            yield _manifest(kind.new(name, spec={key: [{"source": host, "mirrors": [location]}]}))
        lines = ["[[registry]]", f"location = {json.dumps(host)}", "", "[[registry.mirror]]"]
        lines += [f"location = {json.dumps(location)}"]
        lines += [] if access.is_verified else ["insecure = true"]
        yield f"registries.conf.d/{name}.conf", _text(lines)
        url = f"{origin}/v2{location.removeprefix(mirror.host)}"
        containerd[host] = _containerd_host(url, "override_path = true", *trust)
    if trust or access.scheme != "https":  # the catalog is pulled from the mirror by its own name
        containerd[mirror.host] = containerd.get(mirror.host, []) + _containerd_host(origin, *trust)
    for host, lines in containerd.items():
        yield f"certs.d/{host}/hosts.toml", _text(lines)
        if authorities:
            yield f"certs.d/{host}/ca.crt", authorities


def _containerd_host(url: str, *settings: str) -> list[str]:
    lines = ['capabilities = ["pull", "resolve"]', *settings]
    return [f"[host.{json.dumps(url)}]", *(f"  {line}" for line in lines)]


def _text(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _manifest(obj: Object) -> File:
    return f"{obj['kind'].lower()}-{name_of(obj)}.yaml", yamlio.dump(obj)


def _name(readable: str, unique: str) -> str:
    """A name that a Service can have too, as OLM names one after each CatalogSource."""
    words = "-".join(re.findall("[a-z0-9]+", readable.lower()))
    words = words if words[:1].isalpha() else f"catalog-{words}"
    return f"{words[:44].rstrip('-')}-{hashlib.sha256(unique.encode()).hexdigest()[:6]}"
