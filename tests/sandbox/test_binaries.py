"""Downloads from a small local channel, and folders of binaries."""

import asyncio
import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
from collections import Counter

import pytest
import rattler
from aiohttp import web

from olmkit import events, http, sandbox
from olmkit.errors import InputError, OlmkitError
from olmkit.sandbox.binaries import download
from olmkit.sandbox.binaries.lookup import find
from olmkit.sandbox.binaries.releases import ETCD, KUBERNETES

OFFERED = {
    KUBERNETES: ["1.16.9", "1.17.5", "1.30.2", "1.30.10", "1.34.1", "1.35.0rc1"],
    ETCD: ["3.4.9", "3.4.16"],
}


def program(version):
    return f"#!/bin/sh\necho Kubernetes v{version}\n".encode()


def archive(package, version):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:bz2") as tar:
        for name in (*package.programs, "unwanted"):
            entry = tarfile.TarInfo(f"bin/{name}")
            entry.size, entry.mode = len(program(version)), 0o755
            tar.addfile(entry, io.BytesIO(program(version)))
    return content.getvalue()


class Channel:
    def __init__(self):
        self.refuse, self.is_silent = lambda request: None, False
        self.files, self.downloads, self.cuts, records = {}, Counter(), 0, {}
        for package, versions in OFFERED.items():
            for version in versions:
                name = f"{package.name}-{version}-0.tar.bz2"
                self.files[name] = content = archive(package, version)
                records[name] = {
                    "name": package.name,
                    "version": version,
                    "build": "0",
                    "build_number": 0,
                    "subdir": str(rattler.Subdir.current()),
                    "size": len(content),
                    "sha256": hashlib.sha256(content).hexdigest(),
                }
        self.files["repodata.json"] = json.dumps({"packages": records}).encode()

    async def answer(self, request):
        name = request.path.rpartition("/")[2]
        if (refusal := self.refuse(request)) is not None:
            return refusal
        if name not in self.files:
            return web.Response(status=404)
        if self.is_silent and name.endswith(".tar.bz2"):
            await asyncio.sleep(1)
        if name.startswith(KUBERNETES.name):
            self.downloads[name] += 1
            if self.cuts:
                self.cuts -= 1
                response = web.StreamResponse(headers={"Content-Length": "1000"})
                await response.prepare(request)
                await response.write(self.files[name][:20])
                request.transport.close()
                return response
        return web.Response(body=self.files[name])


@pytest.fixture
async def channel(tmp_path, monkeypatch):
    channel = Channel()
    runner = web.ServerRunner(web.Server(channel.answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    monkeypatch.setenv("OLMKIT_CONDA_CHANNEL", f"http://127.0.0.1:{runner.addresses[0][1]}/local")
    monkeypatch.setenv("OLMKIT_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("OLMKIT_BINARIES", raising=False)
    yield channel
    await runner.cleanup()


def cached(tmp_path):
    return sorted(path.name for path in tmp_path.glob("binaries/*/"))


async def test_a_minor_gets_its_newest_patch_with_progress(channel, tmp_path):
    seen = []
    with events.listen(seen.append):
        found = await find("v1.30", None)
    assert found.apiserver.read_bytes() == program("1.30.10")
    assert cached(tmp_path) == ["etcd-3.4.16", "kubernetes-server-1.30.10"]
    assert not found.apiserver.with_name("unwanted").exists()
    bars = [event.task for event in seen if isinstance(event, events.Advanced)]
    assert {bar.title for bar in bars if bar.done == bar.total} == {
        "Downloading Kubernetes 1.30.10",
        "Downloading etcd 3.4.16",
    }


async def test_once_cached_it_needs_neither_the_channel_nor_its_client(channel):
    await find(None, None)
    script = (
        "import asyncio, sys; from olmkit.sandbox.binaries.lookup import find\n"
        "print(asyncio.run(find(None, None)).version, {'rattler', 'aiohttp'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"(1, 34, 1) set()\n"


@pytest.mark.parametrize(
    ("wanted", "choices"),
    [
        ("1.16", "1.17, 1.30, 1.34"),
        ("1.3", "1.17, 1.30, 1.34"),
        ("1.35", "1.17, 1.30, 1.34"),
        ("1.30.5", "1.30.2, 1.30.10"),
    ],
)
async def test_an_unknown_version_lists_the_known(channel, wanted, choices):
    with pytest.raises(InputError) as refusal:
        await find(wanted, None)
    assert str(refusal.value) == f"Kubernetes {wanted} is not available; choose from {choices}"


async def test_racing_first_runs_download_once(channel):
    first, second = await asyncio.gather(find(None, None), find(None, None))
    assert first == second
    assert list(channel.downloads.values()) == [1]


async def test_a_download_that_is_cut_off_is_retried_and_never_cached(channel, tmp_path):
    channel.cuts = 4
    with pytest.raises(OlmkitError, match=r"cannot download Kubernetes 1\.34\.1: .* cut off"):
        await find(None, None)
    assert set(cached(tmp_path)) <= {"etcd-3.4.16"}
    assert (await find(None, None)).apiserver.read_bytes() == program("1.34.1")


async def test_a_download_that_goes_silent_is_given_up(channel, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "_SILENCE_SECONDS", 0.05)
    channel.is_silent = True
    with pytest.raises(OlmkitError, match=r"cannot download .*: no answer in time"):
        await find(None, None)
    assert cached(tmp_path) == []


async def test_a_download_that_the_channel_lacks_names_the_status(channel):
    del channel.files["kubernetes-server-1.34.1-0.tar.bz2"]
    with pytest.raises(OlmkitError, match=r"cannot download Kubernetes 1\.34\.1: .*404"):
        await find(None, None)


async def test_a_download_with_the_wrong_checksum_is_refused(channel, tmp_path):
    channel.files["kubernetes-server-1.34.1-0.tar.bz2"] = archive(KUBERNETES, "6.6.6")
    with pytest.raises(OlmkitError, match="does not match its checksum"):
        await find(None, None)
    assert set(cached(tmp_path)) <= {"etcd-3.4.16"}


async def test_a_channel_may_be_a_folder(channel, tmp_path, monkeypatch):
    folder = tmp_path / "a channel" / str(rattler.Subdir.current())
    folder.mkdir(parents=True)
    for name, content in channel.files.items():
        (folder / name).write_bytes(content)
    monkeypatch.setenv("OLMKIT_CONDA_CHANNEL", folder.parent.as_uri())
    assert (await find(None, None)).apiserver.read_bytes() == program("1.34.1")


async def test_a_login_in_netrc_is_used(channel, tmp_path, monkeypatch):
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login a password b\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("NETRC", str(tmp_path / ".netrc"))
    channel.refuse = lambda request: (
        None if request.headers.get("Authorization") == "Basic YTpi" else web.Response(status=401)
    )
    assert (await find(None, None)).apiserver.read_bytes() == program("1.34.1")


async def test_a_password_in_the_channels_url_is_used_and_never_shown(channel, monkeypatch):
    url = os.environ["OLMKIT_CONDA_CHANNEL"].replace("//", "//a:hunter2@")
    monkeypatch.setenv("OLMKIT_CONDA_CHANNEL", url)
    channel.refuse = lambda request: (
        None if "Authorization" in request.headers else web.Response(status=401)
    )
    assert (await find(None, None)).apiserver.read_bytes() == program("1.34.1")
    for name in ("kubernetes-server-1.17.5-0.tar.bz2", "repodata.json"):
        del channel.files[name]
        with pytest.raises(OlmkitError) as failure:
            await find("1.17", None)
        assert "hunter2" not in str(failure.value)


async def test_an_index_may_give_only_md5(channel):
    index = json.loads(channel.files["repodata.json"])
    for name, record in index["packages"].items():
        record.update(sha256=None, md5=hashlib.md5(channel.files[name]).hexdigest())
    channel.files["repodata.json"] = json.dumps(index).encode()
    assert (await find(None, None)).apiserver.read_bytes() == program("1.34.1")
    channel.files["kubernetes-server-1.17.5-0.tar.bz2"] = archive(KUBERNETES, "6.6.6")
    with pytest.raises(OlmkitError, match="does not match its checksum"):
        await find("1.17", None)


@pytest.mark.parametrize(("part", "expected"), [("repodata.json", "1"), ("1.34.1-0.tar.bz2", "7")])
async def test_a_busy_channel_is_waited_for(channel, monkeypatch, part, expected):
    waits = []

    def throttle(request):
        is_busy = request.path.endswith(part) and not waits
        return web.Response(status=429, headers={"Retry-After": "7"}) if is_busy else None

    channel.refuse = throttle
    monkeypatch.setattr(http, "seconds_until", lambda header: waits.append(header) or 0)
    await find(None, None)
    assert waits == [expected]


async def test_a_damaged_cache_is_mended(channel, tmp_path):
    (await find(None, None)).apiserver.unlink()
    (tmp_path / "binaries" / "partial" / "left-by-a-killed-run").mkdir(parents=True)
    assert (await find(None, None)).apiserver.exists()
    assert cached(tmp_path) == ["etcd-3.4.16", "kubernetes-server-1.34.1"]


async def test_a_cached_program_that_lost_its_mode_is_mended_in_place(channel):
    (await find(None, None)).apiserver.chmod(0o644)
    assert os.access((await find(None, None)).apiserver, os.X_OK)
    assert list(channel.downloads.values()) == [1]


@pytest.mark.parametrize("content", [b"", b"#!/bin/sh\nkill -s SEGV $$\n"])
async def test_a_cached_program_that_cannot_run_is_named_and_fetched_again(channel, content):
    found = await find(None, None)
    found.apiserver.write_bytes(b"#!/bin/sh\nexec sleep 60\n")
    found.etcd.write_bytes(content)
    with pytest.raises(OlmkitError, match=r"etcd-3\.4\.16/etcd is damaged") as failure:
        async with sandbox.start():
            pass
    assert failure.value.findings[0].id == "sandbox-binary-damaged"
    assert (await find(None, None)).etcd.read_bytes() == program("3.4.16")


async def test_a_daemon_that_cannot_start_hands_its_findings_to_up(channel, state):
    found = await find(None, None)
    found.apiserver.write_bytes(b"#!/bin/sh\nexec sleep 60\n")
    found.etcd.write_bytes(b"")
    with pytest.raises(OlmkitError, match="etcd is damaged") as failure:
        await sandbox.up("damaged")
    assert [finding.id for finding in failure.value.findings] == ["sandbox-binary-damaged"]


async def test_a_channel_without_an_index_points_to_offline_use(channel):
    del channel.files["repodata.json"]
    with pytest.raises(OlmkitError, match="--binaries"):
        await find(None, None)


async def test_a_folder_of_binaries_replaces_the_download(channel, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="has no executable etcd, kube-apiserver, kube-con"):
        await find(None, tmp_path)
    for name in (*ETCD.programs, *KUBERNETES.programs):
        (tmp_path / name).write_bytes(program("1.29.7"))
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("OLMKIT_BINARIES", str(tmp_path))
    assert (await find(None, None)).version == (1, 29, 7)
    with pytest.raises(InputError, match=r"holds Kubernetes 1\.29\.7, not 1\.30"):
        await find("1.30", None)
    assert not channel.downloads
