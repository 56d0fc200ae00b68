import asyncio
import json
import socket
import subprocess

import pytest
from grpclib.client import Channel
from grpclib.health.v1.health_grpc import HealthStub
from grpclib.health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from olmkit.bundle.load import load_bundle
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import render_bundle
from olmkit.errors import OlmkitError
from olmkit.registry_api.client import fetch_catalog
from olmkit.registry_api.server import serving
from tests.builders import catalog_blobs
from tests.support import EXAMPLE, needs_program

GVK = {"group": "example.com", "version": "v1", "kind": "Widget"}
REQUESTS = {
    "ListPackages": {},
    "ListBundles": {},
    "GetPackage": {"name": "widget"},
    "GetBundle": {"pkgName": "widget", "channelName": "stable", "csvName": "widget.v1.0.0"},
    "GetBundleForChannel": {"pkgName": "widget", "channelName": "stable"},
    "GetChannelEntriesThatReplace": {"csvName": "widget.v1.0.0"},
    "GetBundleThatReplaces": {
        "pkgName": "widget",
        "channelName": "stable",
        "csvName": "widget.v1.0.0",
    },
    "GetChannelEntriesThatProvide": GVK,
    "GetLatestChannelEntriesThatProvide": GVK,
    "GetDefaultBundleThatProvides": GVK,
}


def blobs():
    properties = [
        {"type": "olm.gvk", "value": GVK},
        {"type": "olm.gvk.required", "value": GVK | {"kind": "Gear"}},
        {
            "type": "olm.package.required",
            "value": {"packageName": "gear", "versionRange": ">1.0.0"},
        },
        {"type": "olm.csv.metadata", "value": {"displayName": "Widget"}},
    ]
    widget = catalog_blobs("widget", "1.0.0", "1.1.0", properties=properties)
    widget[1]["entries"][1] |= {"skips": ["widget.v1.0.1"], "skipRange": "<1.1.0"}
    notice = {"reference": {"schema": "olm.channel", "name": "stable"}, "message": "Use fast."}
    return [*widget, {"schema": "olm.deprecations", "package": "widget", "entries": [notice]}]


async def grpcurl(port, *words, request=None):
    data = [] if request is None else ["-d", json.dumps(request)]
    command = ["grpcurl", "-plaintext", *data, f"127.0.0.1:{port}", *words]
    return await asyncio.to_thread(subprocess.check_output, command, text=True)


async def test_a_catalog_survives_being_served_and_read():
    catalog = Catalog.of(blobs())
    async with serving(catalog) as port:
        copy = await fetch_catalog(f"127.0.0.1:{port}", descriptions=True)
    ours, theirs = catalog.package("widget"), copy.package("widget")
    assert (theirs.default_channel, theirs.deprecations) == ("stable", ours.deprecations)
    assert theirs.channels["stable"].entries == ours.channels["stable"].entries
    old, head = theirs.bundles.values()
    assert old.properties == ours.bundles[old.name].properties[:-1]
    assert head.values("olm.csv.metadata")[0]["displayName"] == "Widget"


async def test_a_bundle_without_an_image_travels_with_its_manifests():
    bundle = load_bundle(EXAMPLE / "0.1.0")
    catalog = Catalog.of([*catalog_blobs("greeter", "0.1.0")[:2], render_bundle(bundle)])
    async with serving(catalog) as port:
        copy = await fetch_catalog(f"127.0.0.1:{port}")
    assert copy.package("greeter").bundles[bundle.name].csv() == bundle.csv


@pytest.mark.parametrize("service", ["", "Registry", "api.Registry"])
async def test_a_health_check_may_name_any_service(service):
    async with serving(Catalog()) as port, Channel("127.0.0.1", port) as channel:
        reply = await HealthStub(channel).Check(HealthCheckRequest(service=service))
    assert reply.status == HealthCheckResponse.SERVING


async def test_a_dead_address_and_a_taken_port_are_explained():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        port = bound.getsockname()[1]
        with pytest.raises(OlmkitError, match="connection refused"):
            await fetch_catalog(f"127.0.0.1:{port}")
        with pytest.raises(OlmkitError, match="cannot listen"):
            async with serving(Catalog(), port=port):
                pass


@needs_program("grpcurl")
async def test_grpcurl_lists_and_calls_every_method():
    async with serving(Catalog.of(blobs())) as port:
        listed = await grpcurl(port, "list", "api.Registry")
        assert sorted(listed.split()) == sorted(f"api.Registry.{name}" for name in REQUESTS)
        for name, request in REQUESTS.items():
            assert "widget" in await grpcurl(port, f"api.Registry/{name}", request=request)
        assert "SERVING" in await grpcurl(port, "grpc.health.v1.Health/Check", request={})


def replies(text):
    """Order, and the JSON inside strings, are not part of the contract."""

    def parsed(reply):
        reply.pop("object", None)
        if "csvJson" in reply:
            reply["csvJson"] = json.loads(reply["csvJson"])["spec"]["displayName"]
        for item in (*reply.get("properties", ()), *reply.get("dependencies", ())):
            item["value"] = json.loads(item["value"])
        return json.dumps(reply, sort_keys=True)

    return sorted(map(parsed, json.loads("[" + text.replace("}\n{", "},{") + "]")))


@needs_program("grpcurl")
@needs_program("opm")
async def test_every_answer_is_what_opm_answers(tmp_path):
    (tmp_path / "catalog").mkdir()
    (tmp_path / "catalog/all.json").write_text("".join(map(json.dumps, blobs())))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        theirs = probe.getsockname()[1]
    flags = [f"--port={theirs}", "--pprof-addr=", f"--termination-log={tmp_path}/log"]
    with subprocess.Popen(
        ["opm", "serve", tmp_path / "catalog", *flags], stderr=subprocess.PIPE
    ) as opm:
        try:
            assert any(b"serving registry" in line for line in opm.stderr)
            async with serving(Catalog.of(blobs())) as ours:
                for name, request in REQUESTS.items():
                    ask = [
                        grpcurl(port, f"api.Registry/{name}", request=request)
                        for port in (ours, theirs)
                    ]
                    first, second = map(replies, await asyncio.gather(*ask))
                    assert first == second, name
        finally:
            opm.kill()
