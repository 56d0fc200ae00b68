"""The limits of docs/reference/limits.md, at each and past it, under a cap on memory and time.

Those of images are in oci/test_limits.py.
"""

import base64
import gzip
import json

import pytest

from olmkit import yamlio
from olmkit.catalog import configmaps
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import object_properties
from olmkit.diagnosis.snapshot import collect
from olmkit.errors import InputError, OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.operators.publish.oversized_crds import OversizedCRDs
from tests.builders import catalog_blobs, crd, csv, write_bundle
from tests.capped import MIB, run_capped
from tests.catalog.support import write_json
from tests.faultproxy import FaultProxy

CATALOG = "".join(map(json.dumps, catalog_blobs()))
slow = pytest.mark.slow
at_and_past = pytest.mark.parametrize("past", [0, 1], ids=["at", "past"])


def padded(path, text, size):
    with path.open("w") as stream:
        stream.write(text)
        for start in range(len(text), size, MIB):
            stream.write(" " * min(MIB, size - start))
    return path


@pytest.fixture
def big(tmp_path):
    """A path whose file does not outlast the test."""
    yield tmp_path / "big.json"
    (tmp_path / "big.json").unlink(missing_ok=True)


def check(done, past, cause):
    output = done.stdout + done.stderr
    assert (done.returncode != 0, cause in output) == (bool(past), bool(past)), output[-600:]


def config_map(name, size):
    """An object of exactly this many bytes."""
    text = '{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"%s"},"data":{"a":"%s"}}'
    return text % (name, "x" * (size - len(text % (name, ""))))


@pytest.mark.parametrize("past", [pytest.param(0, marks=slow), 1])
def test_a_file(tmp_path, big, past):
    bundle = write_bundle(tmp_path / "bundle")
    padded(big, config_map("a", 100), 100 if past else 256 * MIB)
    with big.open("r+b") as stream:
        stream.truncate(256 * MIB + past)
    (bundle / "manifests/a.json").symlink_to(big)
    done = run_capped("catalog", "render", bundle, memory_mib=128 if past else 1024)
    check(done, past, "a.json: larger than the limit of 256 MiB")


@slow
@at_and_past
def test_the_standard_input(big, past):
    with padded(big, CATALOG, 256 * MIB + past).open() as stdin:
        done = run_capped("catalog", "validate", "-", stdin=stdin, memory_mib=400 if past else 768)
    check(done, past, "larger than the limit of 256 MiB")


@pytest.mark.parametrize("past", [pytest.param(0, marks=slow), 1])
def test_a_file_of_a_catalog(big, past):
    with padded(big, CATALOG, 0 if past else 1024 * MIB).open("r+b") as stream:
        stream.truncate(1024 * MIB + past)
    done = run_capped("catalog", "validate", big, memory_mib=128 if past else 2400, cpu_seconds=60)
    check(done, past, "larger than the limit of 1024 MiB")


@at_and_past
def test_a_manifest_file_of_an_olm_release(tmp_path, past):
    padded(tmp_path / "crds.yaml", "{}", 32 * MIB + past)
    (tmp_path / "olm.yaml").write_text("")
    code = "import sys, pathlib, olmkit.olm.release as it; it._read(pathlib.Path(sys.argv[1]))"
    done = run_capped(tmp_path, code=code, memory_mib=256)
    assert ("limit of 32 MiB" if past else "it has no kind") in done.stderr


@slow
@at_and_past
def test_a_file_of_a_dump(big, past):
    items = ",".join(config_map(name, 50 * MIB) for name in "abcde")
    padded(big, '{"kind":"List","items":[' + items + "]}", 256 * MIB + past)
    done = run_capped("doctor", "--from", big, memory_mib=768 if past else 1536, cpu_seconds=60)
    assert ("limit of 256 MiB" in done.stderr, done.returncode == 2) == (past, past), done.stderr


@slow
@at_and_past
def test_one_object_in_a_dump(big, past):
    big.write_text('{"kind":"List","items":[' + config_map("a", 64 * MIB + past) + "]}")
    done = run_capped("doctor", "--from", big)
    cause = "ConfigMap a is larger than the limit of 64 MiB"
    assert (cause in done.stderr, done.returncode == 2) == (past, past), done.stderr


def test_a_log_in_a_dump(tmp_path):
    write_json(tmp_path / "dump/pod.json", [kinds.POD.new("web", "shop")])
    with (tmp_path / "dump/web.log").open("wb") as log:
        log.seek(4096 * MIB)
        log.write(b"line\n" * 9000 + b"end")
    code = "import pathlib, olmkit.diagnosis.snapshot.dump as it\n"
    code += "print(*it.read_dump(pathlib.Path(sys.argv[1])).logs.values(), end='')"
    kept = run_capped(tmp_path / "dump", code=code, memory_mib=128).stdout
    assert kept == ("line\n" * 9000 + "end")[-8192:]


@slow
async def test_the_logs_that_doctor_asks_a_cluster_for(bare_cluster):
    status = {"containerStatuses": [{"name": "a", "lastState": {"terminated": {"exitCode": 1}}}]}
    pods = [kinds.POD.new(f"p{number}", "default", status=status) for number in range(21)]
    with FaultProxy(bare_cluster.config) as proxy:
        async with Client(proxy.config) as client:
            reader = collect._Reader(client)
            reader.snapshot.add(pods)
            await collect._read_events_and_logs(reader)
    asked = {it.path: it.query["tailLines"] for it in proxy.requests if it.path.endswith("/log")}
    assert list(asked.values()) == ["40"] * 20


@at_and_past
@pytest.mark.parametrize("opening", ['{"schema": "a", "b": ', "---\n{schema: a, b: "])
def test_nesting(big, opening, past):
    big.write_text(opening + "[" * (199 + past) + "]" * (199 + past) + "}")
    check(run_capped("catalog", "render", big, "-o", "yaml", memory_mib=128), past, "200 levels")


@at_and_past
def test_aliases(big, past):
    anchor = "&a " + "x" * (MIB - 3)
    big.write_text(f"schema: a\nb: {anchor}\nc: [{', '.join(['*a'] * (16 + past))}]")
    check(run_capped("catalog", "validate", big, memory_mib=128), past, "limit of 16 MiB")


DENSE = {
    "mappings": ('{"schema": "a", "b": [', "{},", "{}]}", "10,000,000 values"),
    "documents": ("", '{"schema":"a"}', "", "500,000 documents"),
    "YAML documents": ("", "---\n", "", "500,000 documents"),
}


@pytest.mark.parametrize(
    "name", ["mappings", *(pytest.param(it, marks=slow) for it in [*DENSE][1:])]
)
def test_a_file_full_of_tiny_values(big, name):
    opening, item, closing, cause = DENSE[name]
    big.write_text(opening + item * (64 * MIB // len(item)) + closing)
    check(run_capped("catalog", "validate", big), True, f"limit of {cause}")


@pytest.mark.parametrize("text", ['{"a": [1, "[{,\\",,"], "b": 2}', "a: [1, '[{,']\nb: 2"])
def test_keys_and_items_count_as_values_and_text_does_not(monkeypatch, text):
    for module in (yamlio.builder, yamlio.reader):
        monkeypatch.setattr(module, "MAX_VALUES", 4)
    assert yamlio.parse(text, file="a")[0].value["b"] == 2
    with pytest.raises(InputError, match="values"):
        yamlio.parse(text.replace("1", "1, 1"), file="a")


@slow
def test_a_catalog_full_of_faults(big):
    write_json(big, catalog_blobs(properties=[{}] * 2_000_000))
    check(run_capped("catalog", "validate", big), True, "limit of 100,000 faults")


def test_a_manifest_full_of_faults(tmp_path):
    role = kinds.ROLE.new("a", rules=[{}] * 300_000)
    write_json(write_bundle(tmp_path) / "manifests/role.json", [role])
    check(run_capped("bundle", "validate", tmp_path), True, "limit of 300,000 values")


def validate_and_resolve(path, constraint, cause, *others):
    need = {"type": "olm.constraint", "value": constraint}
    write_json(path, catalog_blobs("p", properties=[need]) + catalog_blobs("q", properties=others))
    for command in (["catalog", "validate", path], ["resolve", "--catalog", path, "p"]):
        done = run_capped(*command, "-o", "json", memory_mib=256, cpu_seconds=10)
        check(done, cause, cause or "limit")
        assert not cause or "p.v1.0.0" in done.stdout


@at_and_past
def test_a_constraint(big, past):
    value = {"failureMessage": "", "package": {"packageName": "q", "versionRange": ">0.1.0"}}
    value["failureMessage"] = "x" * ((128 << 10) + past - len(json.dumps(value).replace(" ", "")))
    validate_and_resolve(big, value, "128 KiB" * past)


def nested(depth):
    return "".join(f"{list(range(10))}.all(x{n}, " for n in range(depth)) + "true" + ")" * depth


def growing(times):
    return '["aaaaaaaaaaaaaaaa"]' + ".map(x, x+x+x+x+x+x+x+x)" * times + ".size() > 0"


COST = "limit of 1,000,000 operations"
RULES = {
    "ordinary": ('properties.exists(p, p.type == "a" && p.value.size() > 1)', ""),
    "loops at the limit": (nested(3), ""),
    "loops past it": (nested(4), "limit of 10,000 iterations"),
    "loops far past it": (nested(10), COST),
    "loops over properties": ("properties.all(a, properties.all(b, true))", "10,000 iterations"),
    "text at the limit": (growing(5), ""),
    "text past it": (growing(6), COST),
    "text far past it": (growing(10), COST),
    "a long list": (f"{[1] * 9000}.map(x, x).size() > 0", COST),
    "shared lists": (" == ".join(["[1]" + ".map(x, [x, x, x, x])" * 14] * 2), COST),
    "growing properties": ("properties" + ".map(x, [x,x,x,x,x,x,x,x])" * 4 + " != []", COST),
}


@pytest.mark.parametrize(
    "name", [name if "far" in name else pytest.param(name, marks=slow) for name in RULES]
)
def test_the_cost_of_a_cel_rule(big, name):
    rule, cause = RULES[name]
    validate_and_resolve(big, {"cel": {"rule": rule}}, cause, *[{"type": "a", "value": "bc"}] * 200)


FETCH = """
import asyncio, socket
from grpclib.const import Handler
from grpclib.server import Server
from olmkit.registry_api.client import fetch_catalog
from olmkit.registry_api.schema import METHODS

class Registry:
    def __mapping__(self):
        return {
            it.path: Handler(self.answer(name), it.cardinality, it.request, it.reply)
            for name, it in METHODS.items()
        }

    def answer(self, name):
        async def send(stream):
            await stream.recv_message()
            if name == "GetPackage":
                return await stream.send_message(METHODS[name].reply(name="a"))
            reply = METHODS[name].reply(packageName="a", bundlePath="a", csvJson="x" * 100_000)
            reply.csvJson += "x" * ((1 << 20) - reply.ByteSize())
            for _ in range(int(sys.argv[1])):
                await stream.send_message(reply)
        return send

async def main():
    listener = socket.create_server(("127.0.0.1", 0))
    await Server([Registry()]).start(sock=listener)
    await fetch_catalog(f"127.0.0.1:{listener.getsockname()[1]}", timeout=280)

asyncio.run(main())
"""


@slow
@at_and_past
def test_a_catalog_read_over_grpc(past):
    check(
        run_capped(1024 + past, code=FETCH, memory_mib=1536, cpu_seconds=60), past, "limit of 1 GiB"
    )


@slow
@at_and_past
def test_a_catalog_in_config_maps(big, past):
    data = gzip.compress(CATALOG[: CATALOG.index("}") + 1].encode().ljust(512 * MIB + past), 1)
    big.write_text(json.dumps([{"binaryData": {configmaps.KEY: base64.b64encode(data).decode()}}]))
    code = "import json, olmkit.catalog.configmaps as it; it.unpack(json.load(open(sys.argv[1])))"
    check(run_capped(big, code=code, memory_mib=1280), past, "limit of 512 MiB")


@pytest.mark.parametrize(
    ("size", "severity"),
    [(900 << 10, None), ((900 << 10) + 3, "warning"), (1331199, "warning"), (1331202, "error")],
)
def test_inline_manifests(big, size, severity):
    blobs = catalog_blobs(properties=object_properties([config_map("a", size).encode()]))
    blobs[2]["image"] = ""
    done = run_capped("catalog", "validate", write_json(big, blobs), "-o", "json", memory_mib=128)
    found = [item["severity"] for item in json.loads(done.stdout)["findings"]]
    assert found == ([severity] if severity else [])


@pytest.mark.parametrize(
    ("kib", "outcome"), [(800, "inline"), (1200, "CRDs apart"), (1299, "CRDs apart"), (1301, None)]
)
def test_the_manifests_that_run_bundle_puts_into_a_plan(kib, outcome):
    """A CRD counts towards the 900 KiB, but not towards the 1,300 KiB."""
    definition = crd() | {"description": "x" * (50 << 10)}
    manifests = [json.dumps(definition).encode(), config_map("a", kib << 10).encode()]
    blobs = catalog_blobs(properties=object_properties(manifests))
    blobs[2]["image"] = ""
    if not outcome:
        with pytest.raises(OlmkitError, match="1301 KiB of manifests besides its CRDs"):
            OversizedCRDs.of(Catalog.of(blobs), "shop")
        return
    split = OversizedCRDs.of(Catalog.of(blobs), "shop")
    [kept] = Catalog.of(split.blobs).packages["widget"].bundles.values()
    expected = (2, []) if outcome == "inline" else (1, [kept.name])
    assert (len(kept.objects()), list(split.crds)) == expected


@slow
def test_build_needs_less_memory_than_its_catalog_takes_on_disk(tmp_path):
    for minor in range(300):
        manifest = csv(version=f"1.{minor}.0", description="x" * 600_000)
        write_bundle(tmp_path / "widget" / str(minor), manifest)
    (tmp_path / "widget/ci.yaml").write_text(yamlio.dump({"updateGraph": "semver-mode"}))
    for _ in ("first", "unchanged"):
        arguments = ["catalog", "build", tmp_path / "widget", "--output-dir", tmp_path / "out"]
        assert run_capped(*arguments, memory_mib=160, cpu_seconds=60).returncode == 0
    assert (tmp_path / "out/widget/catalog.json").stat().st_size > 200 * MIB


@pytest.mark.parametrize("output", ["text", "json", "mermaid"])
@pytest.mark.parametrize("lowest", ["1.0.0", pytest.param("previous", marks=slow)])
def test_a_graph_grows_linearly(big, output, lowest):
    blobs = catalog_blobs("widget", *(f"1.{minor}.0" for minor in range(4000)))
    for minor, entry in enumerate(blobs[1]["entries"][1:], 1):
        entry["skipRange"] = f">=1.{0 if lowest == '1.0.0' else minor - 1}.0 <1.{minor}.0"
    arguments = ["catalog", "graph", write_json(big, blobs), "--from", "1.0.0", "-o", output]
    done = run_capped(*arguments, memory_mib=160, cpu_seconds=10)
    assert done.returncode == 0
    assert len(done.stdout) < 4000 * 1000
    if output == "json":
        [channel] = json.loads(done.stdout)["channels"]
        assert not channel["all_edges"]
        assert len(channel["edges"]) == 3999 + (3998 if lowest == "1.0.0" else 0)
