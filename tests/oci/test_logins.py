import json
import os
import sys
from itertools import permutations

import pytest

from olmkit.oci.logins import auth_files, find_login
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference


async def look_up(name, *helpers):
    return await find_login(Reference.parse(name), RegistryOptions(), *helpers)


async def user_for(name, *helpers):
    login = (await look_up(name, *helpers)).login
    return login and login.username


@pytest.mark.parametrize(
    ("name", "user"),
    [
        ("r.test/team/app", "team"),
        ("r.test/teammate/app", "host"),
        ("r.test:5000/team/app", None),
        ("busybox", "hub"),
    ],
)
async def test_the_longest_covering_entry_wins(tmp_path, name, user):
    scopes = {"r.test": "host", "r.test/team": "team", "https://index.docker.io/v1/": "hub"}
    auths = {scope: {"username": owner, "password": "x"} for scope, owner in scopes.items()}
    (tmp_path / "auth.json").write_text(json.dumps({"auths": auths}, indent="\t"), "utf-8-sig")
    assert await user_for(name) == user


async def test_credential_helpers_are_asked(tmp_path, monkeypatch):
    helper = tmp_path / "docker-credential-vault"
    helper.write_text(
        '#!/bin/sh\n[ "$(cat)" = r.test ] || { echo credentials not found in keychain; exit 1; }\n'
        """echo '{"Username": "helped", "Secret": "x"}'\n"""
    )
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    config = {
        "credsStore": "vault",
        "credHelpers": {"gone.test": "absent"},
        "auths": {"r.test": {}},
    }
    (tmp_path / "auth.json").write_text(json.dumps(config))
    assert await user_for("r.test/app") == "helped"
    assert await user_for("other.test/app") is None
    assert "docker-credential-absent cannot run" in (await look_up("gone.test/app")).failures[0]
    (tmp_path / "auth.json").unlink()
    assert await user_for("r.test/app") is None
    assert await user_for("r.test/app", ["containers-auth.json", "vault"]) == "helped"


HUB = "https://index.docker.io/v1/"


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("busybox", [HUB, f"{HUB}access-token", f"{HUB}refresh-token"]),
        ("busybox", ["docker.io", HUB]),
        ("r.test/app", ["r.test", "https://r.test/v1/", "http://r.test"]),
    ],
)
async def test_the_exact_key_wins_in_any_order(tmp_path, name, keys):
    for order in permutations(keys):
        auths = {key: {"username": key, "password": "x"} for key in order}
        (tmp_path / "auth.json").write_text(json.dumps({"auths": auths}))
        assert await user_for(name) == keys[0]


async def test_the_files_are_read_in_podmans_order(tmp_path, monkeypatch):
    for name in ("REGISTRY_AUTH_FILE", "XDG_CONFIG_HOME", "DOCKER_CONFIG", "XDG_RUNTIME_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    if sys.platform == "linux":
        assert str(auth_files()[0]) == f"/run/containers/{os.getuid()}/auth.json"
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "run"))
    last_first = [".docker/config.json", ".config/containers/auth.json", "run/containers/auth.json"]
    for name in (".dockercfg", *last_first):
        auths = {"r.test": {"username": name, "password": "x"}}
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(json.dumps({"auths": auths} if name in last_first else auths))
        assert await user_for("r.test/app") == name
