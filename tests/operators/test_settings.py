"""What `--env`, `--config` and `--catalog` mean, with no cluster."""

import pytest

from olmkit.api import pod_config
from olmkit.errors import InputError
from olmkit.objects import name_of
from olmkit.operators import catalog_image
from olmkit.operators.settings import Settings, read_config
from tests.support import olmkit

TOLERATION = {"key": "dedicated", "operator": "Exists"}
DIGEST = f"sha256:{'a' * 64}"


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def read(tmp_path, content):
    path = tmp_path / "config.yml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_config(path)


@pytest.mark.parametrize(
    "content",
    [
        "nodeSelector: {disk: ssd}",
        '{"nodeSelector": {"disk": "ssd"}}',
        "\ufeff---\r\n---\r\nnodeSelector:\r\n  disk: ssd\r\n---\r\n",
        "nodeSelector: {disk: ssd}".encode("utf-16"),
        "config:\n  nodeSelector: {disk: ssd}",
        "kind: Subscription\nspec:\n  name: widget\n  config:\n    nodeSelector: {disk: ssd}",
        "kind: Namespace\n---\nkind: Subscription\nspec: {config: {nodeSelector: {disk: ssd}}}",
    ],
)
def test_a_config_is_read_as_users_save_it(tmp_path, content):
    assert read(tmp_path, content) == {"nodeSelector": {"disk": "ssd"}}


def test_a_fraction_becomes_a_quantity_and_null_stays(tmp_path):
    found = read(tmp_path, "resources: {limits: {cpu: 0.5, memory: 64}}\ntolerations:")
    assert found == {"resources": {"limits": {"cpu": "0.5", "memory": 64}}, "tolerations": None}


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("env: []\ntoleration: []", 2, "toleration is not a field; did you mean tolerations?"),
        ("env: []\nnodeselector: {}", 2, "nodeselector must be spelt nodeSelector"),
        ("tolerations:\n- key: a\n  efect: NoSchedule", 3, "did you mean effect?"),
        ("tolerations:\n- key: a\n  effect: Never", 3, "must be one of NoSchedule"),
        ("env:\n  A: b", 1, "env must be a list"),
        ("env:\n- name: PIN\n  value: 73519", 3, "env[0].value must be a string"),
        ("env:\n- value: '73519'", 2, "env[0].name is required"),
        ("env:\n- name: PIN=73519", 2, "env[0].name has an ="),
        ("kind: Subscription\nspec: {name: widget}", 1, "has no spec.config"),
        ("env:\n- {name: A}\n- {name: A}", 3, "env[1].name is repeated"),
        ("resources:\n  limits:\n    memory: 1gb", 3, "resources.limits.memory"),
        ("env: []\nvolumes: []\nenv: []", 3, "env is on line 1 too"),
        ("env: []\n---\nvolumes: []", 3, "has 2 documents"),
        ("- name: A", 1, "a config is a mapping"),
        ("# nothing yet", None, "has 0 documents"),
    ],
)
def test_a_mistake_in_a_config_is_refused_at_its_line(tmp_path, content, line, cause):
    with pytest.raises(InputError) as raised:
        read(tmp_path, content)
    assert (raised.value.file, raised.value.line) == (str(tmp_path / "config.yml"), line)
    assert cause in raised.value.cause
    assert "73519" not in raised.value.cause


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (Settings(), {}),
        (Settings({"B": "x=y,z", "C": ""}), {"env": env(A="1", B="x=y,z", C="")}),
        (Settings({"C": "flag"}, {"env": env(C="file", D="4")}), {"env": env(C="flag", D="4")}),
        (Settings(config={"nodeSelector": {}}), {"nodeSelector": {}}),
        (Settings(config={"tolerations": None, "env": []}), {"tolerations": None, "env": None}),
    ],
)
def test_settings_change_only_what_they_mention(settings, expected):
    current = {"env": env(A="1", B="2"), "tolerations": [TOLERATION]}
    wanted = {key: it for key, it in (current | expected).items() if it is not None}
    assert settings.applied_to(current) == wanted
    assert current["env"] == env(A="1", B="2")


def template(**container):
    return {"spec": {"containers": [{"name": "manager", **container}]}}


@pytest.mark.parametrize(
    ("live", "earlier", "config", "has_moved"),
    [
        (template(env=env(A="1", OLM="x")), {}, {"env": env(A="1")}, True),
        (template(env=env(A="0")), {"env": env(A="0")}, {"env": env(A="1")}, False),
        (template(env=[{"name": "A"}]), {"env": env(A="0")}, {"env": env(A="")}, True),
        (template(env=env(A="1", B="2")), {"env": env(A="1", B="2")}, {"env": env(A="1")}, False),
        (template(env=env(OWN="1")), {"env": env(OWN="1")}, {}, True),
        (template(), {}, {"annotations": {"of-the-csv": "ours"}}, True),
        (template(), {}, {"annotations": {"team": "blue"}}, False),
        (
            template(resources={"limits": {"cpu": "1"}}),
            {},
            {"resources": {"limits": {"cpu": "1000m"}}},
            True,
        ),
    ],
)
def test_a_rollout_begins_once_the_deployment_has_the_config(live, earlier, config, has_moved):
    csv, own = {"metadata": {"annotations": {"of-the-csv": "its"}}}, template(env=env(OWN="1"))
    assert pod_config.has_moved(live, csv, own, earlier, config) is has_moved


@pytest.mark.parametrize(("olm", "left"), [("v0", None), ("v1", {"nodeAffinity": {"a": 1}})])
def test_an_empty_anti_affinity_clears_as_much_as_upstream_does(olm, left):
    own = {"spec": {"affinity": {"nodeAffinity": {"a": 1}, "podAntiAffinity": {"b": 2}}}}
    configured = pod_config.configured(own, {"affinity": {"podAntiAffinity": {}}}, olm)
    assert configured["spec"]["affinity"] == left


@pytest.mark.parametrize(
    ("text", "image"),
    [
        ("store", None),
        ("store.example.com", None),
        ("olm/store", None),
        ("localhost/store.v1", None),
        ("example.com/store", "example.com/store:latest"),
        ("localhost:5000/store", "localhost:5000/store:latest"),
        ("docker://example.com/store:1", "example.com/store:1"),
        ("acme/store:1", "docker.io/acme/store:1"),
        (f"example.com/store:1@{DIGEST}", f"example.com/store@{DIGEST}"),
    ],
)
def test_an_image_is_told_from_a_catalogs_name(text, image):
    assert str(catalog_image.image_in(text)) == str(image)


def test_an_images_catalog_is_reused_and_never_overwritten():
    image = catalog_image.image_in("example.com/4.19_index")
    new = catalog_image.catalog_source(image, "shop", [])
    assert name_of(new).startswith("catalog-4-19-index-")
    theirs = {"metadata": {"name": "theirs"}, "spec": {"image": "example.com/4.19_index"}}
    assert catalog_image.catalog_source(image, "shop", [theirs]) is theirs
    repointed = new | {"spec": {"image": "example.com/4.19_index:2"}}
    assert name_of(catalog_image.catalog_source(image, "shop", [repointed])) == f"{name_of(new)}-2"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["install", "a", "b", "--version", "1.0.0"], "--version fits only one package"),
        (["install", "a", "-o", "yaml"], "needs --dry-run"),
        (["olm", "install", "-o", "yaml"], "needs --dry-run"),
        (["list", "--available", "-o", "yaml"], "exports what is installed"),
        (["install", "a", "--env", "73519"], "write it as NAME=VALUE"),
        (["install", "a", "--env", "A =73519"], "no spaces"),
        (["install", "a", "--env", "A=73519\udcff"], "not UTF-8"),
        (["install", "a", "--env", "A=1", "B=73519"], "an --env of its own"),
        (["install", "a", "--catalog", "/"], "push it with"),
    ],
)
def test_flags_are_checked_before_any_cluster_is_asked(arguments, cause, tmp_path):
    said = olmkit(*arguments, "--kubeconfig", tmp_path / "absent", expect=2).stderr
    assert cause in said
    assert "73519" not in said
