import pytest

from olmkit.engine.v1.merge import merged

A, B, C = ({"name": name} for name in "abc")
ROLLING = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}}


@pytest.mark.parametrize(
    ("live", "wanted", "previous", "expected"),
    [
        ({"a": 1, "b": 2, "c": 3}, {"a": 4}, {"a": 1, "b": 2}, {"a": 4, "c": 3}),
        ({"a": 1}, {"a": None}, {"a": None}, {"a": 1}),
        ({"env": [C, A, B]}, {"env": [A]}, {"env": [A, B]}, {"env": [C, A]}),
        ({"env": [A, C, B]}, {"env": [B, A]}, {}, {"env": [B, C, A]}),
        ({"env": [C]}, {"env": [A, A]}, {}, {"env": [A, A]}),
        ({"rules": [A, B]}, {"rules": [A]}, {}, {"rules": [A]}),
        (
            {"finalizers": ["x", "y"]},
            {"finalizers": ["z"]},
            {"finalizers": ["y"]},
            {"finalizers": ["x", "z"]},
        ),
        ({"strategy": ROLLING}, {"strategy": {}}, {}, {"strategy": ROLLING}),
        (
            {"strategy": ROLLING},
            {"strategy": {"type": "Recreate"}},
            {},
            {"strategy": {"type": "Recreate"}},
        ),
    ],
)
def test_a_merge_keeps_what_others_wrote(live, wanted, previous, expected):
    kind = {"apiVersion": "apps/v1"}
    assert merged(kind | live, kind | wanted, previous) == kind | expected


def test_the_lists_of_a_custom_kind_are_replaced():
    kind = {"apiVersion": "example.com/v1"}
    assert merged(kind | {"env": [A]}, kind | {"env": [B]})["env"] == [B]
