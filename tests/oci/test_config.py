import pytest

from olmkit.errors import InputError
from olmkit.oci import config
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference

PIN = "@sha256:" + "a" * 64
CONF = """
unqualified-search-registries = ["a.test"]
[[registry]]
location = "a.test"
mirror = [
  {location = "tags.test", pull-from-mirror = "tag-only"},
  {location = "pins.test/a/", pull-from-mirror = "digest-only"},
]
[[registry]]
prefix = "a.test/team"
location = "moved.test/x"
mirror-by-digest-only = true
mirror = [{location = "pins.test/team"}]
[[registry]]
prefix = "*.b.test"
mirror = [{location = "wild.test"}]
"""


def sources(name):
    return [str(it) for it in config.RegistriesConf.load().sources(Reference.parse(name))]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a.test/app:1", ["tags.test/app:1", "a.test/app:1"]),
        (f"a.test/app{PIN}", [f"pins.test/a/app{PIN}", f"a.test/app{PIN}"]),
        ("a.test/team/app", ["moved.test/x/app"]),
        (f"a.test/team{PIN}", [f"pins.test/team{PIN}", f"moved.test/x{PIN}"]),
        ("a.test/teammate", ["tags.test/teammate", "a.test/teammate"]),
        ("x.y.b.test/app", ["wild.test/app", "x.y.b.test/app"]),
        ("b.test/app", ["b.test/app"]),
    ],
)
def test_mirrors_come_before_the_registry(tmp_path, name, expected):
    (tmp_path / "registries.conf").write_text(CONF, "utf-8-sig", newline="\r\n")
    assert sources(name) == expected


def test_the_first_main_file_counts_and_drop_ins_replace_its_tables(tmp_path, monkeypatch):
    monkeypatch.delenv("CONTAINERS_REGISTRIES_CONF")
    monkeypatch.setattr(config, "_SYSTEM_FOLDERS", [tmp_path / "etc"])
    for path, location in [
        ("etc/registries.conf", "system"),
        ("config/containers/registries.conf", "user"),
        ("etc/registries.conf.d/1.conf", "system-1"),
        ("config/containers/registries.conf.d/1.conf", "user-1"),
        ("etc/registries.conf.d/2.conf", "system-2"),
    ]:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f'[[registry]]\nprefix="a.test"\nlocation="{location}.test"')
        assert sources("a.test/app") == [f"{location}.test/app"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n[[registry]", "line 2"),
        ('[[registry]]\nlocation = "https://a.test"', "no https://"),
        ('[[registry]]\nlocation = "a.test"\nblocked = "yes"', "blocked"),
    ],
)
def test_a_mistake_names_its_file(tmp_path, text, cause):
    (tmp_path / "registries.conf").write_text(text)
    with pytest.raises(InputError, match=rf"registries\.conf: .*{cause}"):
        sources("a.test/app")


@pytest.mark.parametrize(
    ("name", "expected"),
    [("a.test/app:1", "m.test/app:2"), ("a.test/app:3", "m.test/a/app:3"), ("a.test:5/app", None)],
)
def test_an_image_mirror_names_a_registry_a_repository_or_an_image(name, expected):
    options = RegistryOptions(mirrors={"a.test": "m.test/a", "a.test/app:1": "m.test/app:2"})
    assert str(options.mirrored(Reference.parse(name))) == (expected or name)
