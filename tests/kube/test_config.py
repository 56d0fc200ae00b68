import os

import pytest
from yarl import URL

from olmkit import yamlio
from olmkit.errors import InputError
from olmkit.http import proxy_for
from olmkit.kube.config import load_config


def write(path, name, *, current=True, cluster=None, user=None, **context):
    path.parent.mkdir(exist_ok=True)
    content = {
        "current-context": name if current else "",
        "clusters": [{"name": name, "cluster": cluster or {"server": f"https://{name}.test"}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name} | context}],
        "users": [{"name": name, "user": user}],
    }
    path.write_text(yamlio.dump(content))
    return path


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith("KUBE"):
            monkeypatch.delenv(name)


def test_the_first_file_to_set_a_thing_wins(tmp_path, monkeypatch):
    files = [
        tmp_path / "absent",
        write(tmp_path / "1", "a", current=False, user={"token": "first"}),
        write(tmp_path / "2", "b", namespace="shop"),
        write(tmp_path / "3", "a", user={"token": "later", "username": "later"}),
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(["", *map(str, files)]))
    assert (load_config().server, load_config().namespace) == ("https://b.test", "shop")
    assert load_config(context="a").user == {"token": "first"}
    assert load_config(namespace="other").namespace == "other"


def test_a_named_file_beats_the_environment_which_beats_home(tmp_path, monkeypatch):
    write(tmp_path / ".kube" / "config", "home")
    assert load_config().context == "home"
    monkeypatch.setenv("KUBECONFIG", str(write(tmp_path / "env", "env")))
    assert load_config().context == "env"
    assert load_config(write(tmp_path / "flag", "flag")).context == "flag"


def test_paths_are_relative_to_their_own_file(tmp_path):
    plugin = {"apiVersion": "v1", "command": "bin/login", "env": None, "args": None}
    config = load_config(write(tmp_path / "a" / "c", "a", user={"tokenFile": "t", "exec": plugin}))
    assert config.user["tokenFile"] == str(tmp_path / "a" / "t")
    assert config.user["exec"]["command"] == str(tmp_path / "a" / "bin" / "login")


def test_a_file_from_windows_reads_the_same(tmp_path):
    path = write(tmp_path / "config", "a", user={"token": "t"})
    clean = load_config(path)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert load_config(path) == clean


def test_an_unknown_context_lists_the_known(tmp_path):
    with pytest.raises(InputError, match=r"no context named 'b' \(there are: a\)"):
        load_config(write(tmp_path / "config", "a"), "b")


def test_no_kubeconfig_says_what_to_do():
    with pytest.raises(InputError, match="olmkit sandbox up"):
        load_config()


@pytest.mark.parametrize(
    ("entry", "field"),
    [
        ({"cluster": {"server": "x", "insecure-skip-tls-verify": "false"}}, "insecure-skip"),
        ({"cluster": {"server": ["x"]}}, "server"),
        ({"user": {"exec": {"apiVersion": "v1", "command": "x", "args": "a b"}}}, "args"),
        ({"user": {"exec": "login"}}, "exec"),
        ({"user": {"exec": {"command": "login"}}}, "exec"),
        ({"user": {"as-groups": "admins"}}, "as-groups"),
    ],
)
def test_a_wrongly_typed_field_is_named_with_its_line(tmp_path, entry, field):
    path = write(tmp_path / "config", "a", **entry)
    with pytest.raises(InputError, match=field) as raised:
        load_config(path)
    assert field in path.read_text().splitlines()[raised.value.line - 1]


def test_secrets_are_not_shown(tmp_path):
    assert "s3cret" not in repr(load_config(write(tmp_path / "a", "a", user={"token": "s3cret"})))
    with pytest.raises(InputError) as raised:
        load_config(write(tmp_path / "b", "b", user={"token": 12345678}))
    assert "12345678" not in str(raised.value)


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("https://api.corp.test", "", True),
        ("http://api.corp.test", "", False),
        ("https://127.0.0.1:6443", "", False),
        ("https://[::1]:6443", "", False),
        ("https://127.corp.test", "", True),
        ("https://api.corp.test", "other, CORP.test", False),
        ("https://apicorp.test", "corp.test", True),
        ("https://corp.test", ".corp.test", True),
        ("https://api.corp.test", "*.corp.test", False),
        ("https://api.corp.test:6443", "api.corp.test:6443", False),
        ("https://api.corp.test:6443", "api.corp.test:443", True),
        ("https://192.0.2.7:8443", "192.0.2.0/24", False),
        ("https://192.0.2.7:8443", "198.51.100.0/24", True),
        ("https://api.corp.test", "*", False),
    ],
)
def test_the_environments_proxy_follows_gos_rules(monkeypatch, server, no_proxy, proxied):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(URL(server)) == (URL("http://proxy.test:3128") if proxied else None)


def test_a_socks_proxy_is_refused_clearly():
    with pytest.raises(InputError, match="socks5 proxies are not supported"):
        proxy_for(URL("https://api.test"), "socks5://proxy.test:1080")


@pytest.fixture
def pod(monkeypatch, tmp_path):
    """The files and variables of a pod in the namespace `builds`."""
    account = tmp_path / "account"
    account.mkdir()
    (account / "token").write_text("token")
    (account / "namespace").write_text("builds\n")
    monkeypatch.setattr("olmkit.kube.config._POD_ACCOUNT", account)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "api.test")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    monkeypatch.delenv("POD_NAMESPACE", raising=False)


@pytest.mark.parametrize("content", [None, "", "apiVersion: v1\nkind: Config\nclusters: []\n"])
def test_a_pods_account_stands_in_for_an_empty_kubeconfig(pod, tmp_path, monkeypatch, content):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    if content is not None:
        (tmp_path / "config").write_text(content)
    config = load_config()
    assert (config.server, config.namespace) == ("https://api.test:6443", "builds")
    with pytest.raises(InputError):
        load_config(context="other")


def test_a_pods_namespace_applies_where_nothing_names_another(pod, tmp_path, monkeypatch):
    silent = write(tmp_path / "silent", "a")
    assert load_config(silent).namespace == "builds"
    monkeypatch.setenv("POD_NAMESPACE", "runs")
    assert load_config(silent).namespace == load_config().namespace == "runs"
    assert load_config(silent, namespace="shop").namespace == "shop"
    assert load_config(write(tmp_path / "named", "a", namespace="default")).namespace == "default"
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST")
    assert load_config(silent).namespace == "default"
