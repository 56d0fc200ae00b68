import json
import os

import pytest

from olmkit.oci.failures import RegistryError
from olmkit.oci.logins import find_login
from olmkit.oci.reference import Reference


async def user_for(name):
    login = await find_login(Reference.parse(name))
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
    with pytest.raises(RegistryError, match="docker-credential-absent cannot run"):
        await user_for("gone.test/app")
