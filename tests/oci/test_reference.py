import random

import pytest

from olmkit.errors import InputError
from olmkit.oci.reference import Reference, is_reference

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("busybox", ("docker.io", "library/busybox", "", "")),
        ("team/app:1.0", ("docker.io", "team/app", "1.0", "")),
        ("123/app", ("docker.io", "123/app", "", "")),
        ("localhost/app", ("localhost", "app", "", "")),
        ("r.test:5000/a/b__c", ("r.test:5000", "a/b__c", "", "")),
        (f"[::1]:5000/app:v1@{DIGEST}", ("[::1]:5000", "app", "v1", DIGEST)),
    ],
)
def test_parts(text, parts):
    assert Reference.parse(text) == Reference(*parts)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "App",
        "a:",
        "a@",
        "a:b+c",
        "r.test/../a",
        "https://r.test/a",
        "a@sha256:12",
        "a\n",
        "a" * 256,
    ],
)
def test_refusals(text):
    assert not is_reference(text)


def test_a_password_in_a_reference_is_not_repeated():
    with pytest.raises(InputError) as caught:
        Reference.parse("me:hunter2@r.test/app")
    assert "hunter2" not in str(caught.value)


def test_whatever_parses_survives_printing():
    dice = random.Random(1)
    pieces = ["a", "B", "7", ".", "/", "/", ":", "-", "_", "@", DIGEST, "localhost", " "]
    texts = ("".join(dice.choices(pieces, k=dice.randint(1, 7))) for _ in range(20_000))
    parsed = [Reference.parse(text) for text in texts if is_reference(text)]
    assert len(parsed) > 500
    assert [item for item in parsed if Reference.parse(str(item)) != item] == []
