"""Against a real registry, with TLS and a password."""

import json
import subprocess

import pytest

from olmkit.oci import image
from olmkit.oci.failures import RegistryError
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference
from olmkit.oci.registry import Registries
from tests.registry import PASSWORD, needs_registry, running_registry, write_auth_file
from tests.support import needs_program

pytestmark = needs_registry

FILES = {"manifests/a.yaml": b"a: 1\n", "metadata/b.yaml": b"b: 2\n"}


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("secure"), secure=True) as registry:
        yield registry


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("plain")) as registry:
        yield registry


@pytest.fixture
async def registries(secure, monkeypatch):
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(secure.auth_file))
    async with Registries(RegistryOptions(ca_file=secure.ca_file)) as client:
        yield client


async def files_of(registries, reference, **options):
    root = await image.pull(registries, await image.inspect(registries, str(reference)), **options)
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


async def failure(reference, **options):
    async with Registries(RegistryOptions(**options)) as client:
        with pytest.raises(RegistryError) as caught:
            await files_of(client, reference)
    [finding] = caught.value.findings
    assert finding.id == "registry-access"
    return finding


def skopeo(secure, *arguments):
    prefixes = ["--src-", "--dest-"] if arguments[0] == "copy" else ["--"]
    access = [f"{prefix}cert-dir={secure.ca_file.parent}" for prefix in prefixes]
    command = ["skopeo", arguments[0], "--authfile", secure.auth_file, *access, *arguments[1:]]
    return subprocess.run(command, check=True, capture_output=True).stdout


async def test_the_raw_layer_copies_an_image_byte_for_byte(registries, secure, tmp_path):
    source = await image.push(registries, f"{secure.host}/raw/source:1", FILES, labels={})
    copy = Reference.parse(f"{secure.host}/raw/copy:1")
    manifest, _ = await registries.manifest(source)
    for blob in (manifest.config, *manifest.layers):
        await registries.get_blob(source, blob, lambda: (tmp_path / "blob").open("wb"))
        await registries.put_blob(copy, blob, tmp_path / "blob")
    raw = await registries.get_manifest(source)
    spaced = raw._replace(content=raw.content + b"\n")  # parsing and encoding would lose this
    await registries.put_manifest(copy, spaced)
    assert (await registries.get_manifest(copy))[:2] == (spaced.content, manifest.media_type)
    assert raw.digest == source.digest
    assert await files_of(registries, copy) == FILES


async def test_what_is_pushed_is_pulled_and_has_a_reproducible_digest(registries, secure):
    first = await image.push(registries, f"{secure.host}/team/one:1", FILES, labels={"a": "b"})
    reordered = dict(reversed(FILES.items()))
    again = await image.push(registries, f"{secure.host}/team/two:1", reordered, labels={"a": "b"})
    assert first.digest == again.digest
    assert await files_of(registries, first) == FILES
    assert list(await files_of(registries, first, only=["/metadata"])) == ["metadata/b.yaml"]


async def test_an_image_on_a_base_keeps_its_layers_and_settings(registries, secure):
    settings = {"User": "1001", "Cmd": ["old"]}
    await image.push(registries, f"{secure.host}/base", FILES, labels={"a": "b"}, settings=settings)
    base = await image.inspect(registries, f"{secure.host}/base")
    top = await image.push(
        registries,
        f"{secure.host}/top",
        {"c": b"3"},
        labels={"c": "d"},
        base=base,
        settings={"Cmd": ["new"]},
    )
    assert await files_of(registries, top) == FILES | {"c": b"3"}
    assert (await image.inspect(registries, str(top))).config["config"] == {
        "User": "1001",
        "Cmd": ["new"],
        "Labels": {"a": "b", "c": "d"},
    }


@needs_program("skopeo")
async def test_skopeo_reads_our_image_and_we_read_its_zstd_copy(registries, secure, tmp_path):
    pushed = await image.push(
        registries, f"{secure.host}/ours:1", {"z": b"z" * 999}, labels={"a": "b"}
    )
    seen = json.loads(skopeo(secure, "inspect", f"docker://{secure.host}/ours:1"))
    assert (seen["Digest"], seen["Labels"]) == (pushed.digest, {"a": "b"})
    zstd = ["--dest-compress", "--dest-compress-format=zstd"]
    skopeo(secure, "copy", *zstd, f"docker://{pushed}", f"oci:{tmp_path}/layout")
    skopeo(
        secure,
        "copy",
        "--preserve-digests",
        f"oci:{tmp_path}/layout",
        f"docker://{secure.host}/zstd",
    )
    copy = await image.inspect(registries, f"{secure.host}/zstd")
    assert copy.layers[0].media_type.endswith("zstd")
    assert await files_of(registries, copy.reference) == {"z": b"z" * 999}


async def test_each_way_to_fail_is_named(secure, plain, tmp_path):
    name, trusted = f"{secure.host}/absent:1", {"ca_file": secure.ca_file}
    assert "--ca-file" in (await failure(name)).remedy
    assert "wants credentials" in (await failure(name, **trusted)).message
    assert "wants credentials" in (await failure(name, skip_tls_verify=True)).message
    assert "wants credentials" in (await failure(name, use_http=True)).message
    assert (await failure(f"{plain.host}/absent:1")).remedy == "Pass --use-http."

    write_auth_file(tmp_path / "auth.json", secure.host, password="wrong horse")
    refused = await failure(name, **trusted)
    assert "refused the credentials" in refused.message
    assert "horse" not in str(refused)
    write_auth_file(tmp_path / "auth.json", secure.host, password=PASSWORD)
    assert "no such image" in (await failure(name, **trusted)).message


@pytest.mark.parametrize("flag", ["use_http", "skip_tls_verify"])
async def test_one_flag_serves_a_plain_and_a_secure_registry(registries, plain, secure, flag):
    base = await image.push(registries, f"{secure.host}/mixed/base", FILES, labels={})
    async with Registries(RegistryOptions(**{flag: True})) as client:
        found = await image.inspect(client, str(base))
        top = await image.push(client, f"{plain.host}/mixed", {"c": b"3"}, labels={}, base=found)
        assert await files_of(client, top) == FILES | {"c": b"3"}


async def test_a_base_in_dockers_format_loses_its_nulls(registries, secure):
    await image.push(registries, f"{secure.host}/nulls", FILES, labels={})
    base = await image.inspect(registries, f"{secure.host}/nulls")
    base.config.update(
        config={"Volumes": None, "Env": None, "User": "1"}, author=None, history=[{"comment": None}]
    )
    top = await image.push(registries, f"{secure.host}/nulls:top", {}, labels={}, base=base)
    config = (await image.inspect(registries, str(top))).config
    assert config["config"] == {"User": "1", "Labels": {}}
    assert "null" not in json.dumps(config)


async def test_registries_conf_gives_mirrors_and_blocks(plain, secure, tmp_path):
    (tmp_path / "registries.conf").write_text(f"""
        [[registry]]
        location = "{secure.host}/far"
        blocked = true
        mirror = [{{location = "{plain.host}/empty"}}, {{location = "{plain.host}/near"}}]
    """)
    async with Registries(RegistryOptions(use_http=True)) as client:
        await image.push(client, f"{plain.host}/near/app:1", FILES, labels={})
        assert await files_of(client, f"{secure.host}/far/app:1") == FILES
        with pytest.raises(RegistryError, match=r"is blocked in .*registries\.conf"):
            await image.push(client, f"{secure.host}/far/app:1", FILES, labels={})
    finding = await failure(f"{secure.host}/far/app:2", use_http=True)
    assert "is blocked" in finding.message
    assert [line.split()[1] for line in finding.evidence] == [
        f"{plain.host}/empty/app:2:",
        f"{plain.host}/near/app:2:",
    ]


async def test_a_push_checks_the_tag_in_the_registry_and_not_in_its_mirror(plain, tmp_path):
    (tmp_path / "registries.conf").write_text(
        f'[[registry]]\nlocation = "{plain.host}/a"\nmirror = [{{location = "{plain.host}/b"}}]'
    )
    async with Registries(RegistryOptions(use_http=True)) as client:
        await image.push(client, f"{plain.host}/a/app", {"old": b""}, labels={})
        await image.push(client, f"{plain.host}/b/app", FILES, labels={})
        with pytest.raises(RegistryError, match="already names another"):
            await image.push(
                client, f"{plain.host}/a/app", FILES, labels={}, objection=lambda _: "another"
            )


async def test_a_mirror_stands_in_for_the_named_registry(plain, secure):
    options = RegistryOptions(use_http=True, mirrors={f"{secure.host}/team": f"{plain.host}/copy"})
    async with Registries(options) as client:
        await image.push(client, f"{plain.host}/copy/app:1", FILES, labels={})
        assert await files_of(client, f"{secure.host}/team/app:1") == FILES


async def test_a_damaged_blob_is_refused_and_not_cached(plain, tmp_path):
    async with Registries(RegistryOptions(use_http=True)) as client:
        pushed = await image.push(client, f"{plain.host}/damaged", {"only": b"here"}, labels={})
        digest = (await image.inspect(client, str(pushed))).layers[0].digest.removeprefix("sha256:")
    [stored] = plain.storage.rglob(f"blobs/sha256/*/{digest}/data")
    stored.write_bytes(stored.read_bytes()[::-1])
    assert "does not match the digest" in (await failure(pushed, use_http=True)).message
    assert not list(tmp_path.rglob(digest))


async def test_what_the_cache_has_lost_is_restored_and_all_of_it_is_private(plain, tmp_path):
    store = tmp_path / "cache"
    (store / "images" / ("a" * 32)).mkdir(0o755, parents=True)  # as an older olmkit left it
    (store / "images").chmod(0o755)
    async with Registries(RegistryOptions(use_http=True)) as client:
        pinned = await image.push(client, f"{plain.host}/lossy:1", FILES, labels={})
        assert await files_of(client, pinned) == FILES
        next(store.rglob("a.yaml")).unlink()
        for blob in store.glob("blobs/*/*"):
            blob.write_bytes(bytes(blob.stat().st_size))
        assert await files_of(client, pinned) == FILES
    assert [path.stat().st_mode & 0o777 for path in store.iterdir()] == [0o700, 0o700]
    assert {path.stat().st_mode & 0o777 for path in store.glob("blobs/*/*")} == {0o600}


async def test_the_users_logins_can_be_withheld(registries, secure):
    pinned = await image.push(registries, f"{secure.host}/withheld:1", FILES, labels={})
    assert await files_of(registries, pinned) == FILES
    finding = await failure(pinned, ca_file=secure.ca_file, own_logins=False)
    assert "pull secret" in finding.remedy
