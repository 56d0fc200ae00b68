import pytest

from olmkit.api import installmode
from olmkit.api.installmode import InstallMode
from olmkit.errors import InputError

ALL, OWN, SINGLE, MULTI = installmode.TYPES


@pytest.mark.parametrize(
    ("text", "targets", "created", "needed"),
    [
        (ALL, ("",), (), [ALL]),
        (OWN, ("home",), (), [OWN]),
        (SINGLE, ("home-a",), ("home-a",), [SINGLE]),
        (MULTI, ("home-a", "home-b"), ("home-a", "home-b"), [MULTI]),
        ("SingleNamespace=x", ("x",), (), [SINGLE]),
        ("SingleNamespace=home", ("home",), (), [OWN]),
        ("MultiNamespace=y, x,y", ("x", "y"), (), [MULTI]),
        ("MultiNamespace=x,home", ("home", "x"), (), [MULTI, OWN]),
    ],
)
def test_a_mode_has_targets(text, targets, created, needed):
    mode = InstallMode.parse(text)
    assert (mode.targets("home"), mode.default_targets("home")) == (targets, created)
    assert installmode.needed("home", targets) == needed
    assert installmode.missing("home", targets, [OWN]) == [it for it in needed if it != OWN]
    assert installmode.group_targets({"spec": installmode.group_spec(targets)}) == targets


@pytest.mark.parametrize(
    "text",
    ["", "own", "OwnNamespace=a", "SingleNamespace=", "SingleNamespace=a,b", "MultiNamespace=,"],
)
def test_what_is_not_a_mode_is_refused(text):
    with pytest.raises(InputError, match="is not AllNamespaces"):
        InstallMode.parse(text)


@pytest.mark.parametrize("length", [60, 61, 62, 63])
@pytest.mark.parametrize("end", ["nn", "-a", "-b"])
def test_a_default_target_is_another_namespace_with_a_valid_name(length, end):
    home = "n" * (length - 2) + end
    targets = InstallMode(MULTI).targets(home)
    assert len({home, *targets}) == 3
    assert max(map(len, targets)) <= 63


@pytest.mark.parametrize(
    ("preference", "supported", "expected"),
    [
        ((ALL, OWN), [[OWN, ALL]], ALL),
        ((OWN, ALL), [[OWN, ALL]], OWN),
        ((ALL, OWN), [[OWN]], OWN),
        ((ALL, OWN), [[SINGLE]], ALL),
        ((OWN, ALL), [[OWN, ALL], [ALL]], ALL),
        ((OWN, ALL), [[OWN], [ALL], [ALL]], OWN),
    ],
)
def test_the_default_is_supported_then_shared_then_preferred(preference, supported, expected):
    assert installmode.default(preference, *supported) == expected


@pytest.mark.parametrize(
    ("spec", "status", "expected"),
    [
        ({"selector": {"matchLabels": {}}}, [], ("",)),
        ({"selector": {"matchLabels": {"a": "b"}}}, [], ()),
        ({"selector": {"matchLabels": {"a": "b"}}}, ["y", "x"], ("x", "y")),
        ({"selector": {"matchLabels": {"a": "b"}}, "targetNamespaces": ["z"]}, ["x"], ("z",)),
    ],
)
def test_a_groups_selector_is_read_from_its_status(spec, status, expected):
    assert installmode.group_targets({"spec": spec, "status": {"namespaces": status}}) == expected
