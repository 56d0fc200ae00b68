import random

import pytest

from olmkit import yamlio
from olmkit.errors import InputError


def values(data):
    return [document.value for document in yamlio.parse(data, file="f")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[(word, True) for word in ("y", "Yes", "ON", "true")],
        *[(word, False) for word in ("n", "no", "Off")],
        *[(word, word) for word in ("yEs", "2024-01-02", "=", "12:30", "1.2.3", "0x", "1e999")],
        *[(text, 420) for text in ("0644", "0o644", "0x1A4", "4_20", "4.2e2", "420.0")],
        ("089", 89),
        ("1.5", 1.5),
        ("~", None),
        ("'no'", "no"),
        ("!!str 1.10", "1.10"),
        ("{1: a, on: b}", {"1": "a", "true": "b"}),
        ("{a: 1, a: 2}", {"a": 2}),
        ("[&x {a: 1, b: 1}, {<<: *x, b: 2}]", [{"a": 1, "b": 1}, {"a": 1, "b": 2}]),
    ],
)
def test_values_are_what_kubernetes_reads(text, expected):
    [document] = values(f"key: {text}")
    assert document["key"] == expected
    assert type(document["key"]) is type(expected)


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbfa: [1, \xc3\xa9]\r\n",
        "a: [1, é]".encode("utf-16"),
        "---\n# nothing\n---\na: [1, é]\n---\n",
        '\ufeff{\r\n\t"a": [\r\n\t\t1, "é"]}'.encode(),
        '{"a": [1, "é"]}\n---\n',
        "{a: [1, é]}",
    ],
)
def test_files_as_users_save_them(data):
    assert values(data) == [{"a": [1, "é"]}]


@pytest.mark.parametrize(
    ("data", "line", "cause"),
    [
        ("a: 1\nb:\n\tc: 2\n", 3, "indent with spaces"),
        ("a: 1\nb: [1,\n", 3, "invalid YAML"),
        ('{"a": 1}\n{"a":\n 1 2}', 3, "invalid JSON"),
        (b"a: 1\nb: \xe9\n", 2, "not UTF-8"),
        ("a: 1\nb: \x01\n", 2, "control characters"),
        ("a: 1\nb: {{ .Values.b }}\n", 2, "is this a template"),
        ("a: &a [*a]", 1, "no finished anchor"),
        ("a: .inf", 1, "quote it"),
        ('{"a": NaN}', 1, "not a number"),
        ('{"a": 1e999}', 1, "not a number"),
        ("a: " + "[" * 100_000, 1, "deeper than the limit|nesting depth"),
        ("a: " + "[" * 201 + "]" * 201, 1, "deeper than the limit"),
        ("[" * 201 + "]" * 201, 1, "deeper than the limit"),
        ("[" * 100_000, 1, "deeper than the limit"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)),
            8,
            "aliases expand",
        ),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_refusal_names_the_line_and_the_cause(data, line, cause):
    with pytest.raises(InputError, match=cause) as caught:
        values(data)
    assert (caught.value.file, caught.value.line) == ("f", line)


def test_half_a_surrogate_pair_becomes_a_replacement_character_as_in_go():
    assert values(r'{"a": "\ud83d\ude00 \ud800"}') == [{"a": "😀 \ufffd"}]


@pytest.mark.parametrize(
    "text",
    [
        "a: 0\n---\nspec:\n  list:\n  - 1\n  - 1.10\n",
        '{"a": 0}\n{\n\t"spec": {\n"list": [\n1,\n1.10]}}',
    ],
)
def test_a_value_knows_its_line_and_spelling(text):
    document = yamlio.parse(text, file="f")[1]
    assert document.line_of("spec", "list", 1) == 6
    assert document.line_of("spec", "list", 7) == 4
    assert document.child("spec").text_of("list", 1) == "1.10"


def test_lists_are_opened():
    text = "kind: PodList\napiVersion: v1\nitems:\n- metadata: {}\n"
    text += "---\n- kind: List\n  items: [{kind: A}]"
    objects = list(yamlio.load_objects(yamlio.parse(text, file="f")))
    assert [(item.value["kind"], item.line_of()) for item in objects] == [("Pod", 4), ("A", 7)]


def test_an_endless_file_is_refused(tmp_path):
    (tmp_path / "big").write_bytes(bytes(2 << 20))
    with pytest.raises(InputError, match="larger than the limit of 1 MiB"):
        yamlio.load(tmp_path / "big", limit=1 << 20)


PIECES = [*"yn01e.-_: #\n\t'\"[]{}&*!<~,é", "0o", "0x", "<<", "null", "inf", "---", "!!int ", "\r"]


def test_any_string_survives_writing_and_reading():
    dice = random.Random(1)
    for _ in range(3000):
        text = "".join(dice.choices(PIECES, k=dice.randint(0, 4)))
        assert values(yamlio.dump({text: [text]})) == [{text: [text]}]


def test_any_text_is_read_or_refused_cleanly():
    dice, refused = random.Random(2), 0
    for _ in range(5000):
        try:
            for document in yamlio.parse("".join(dice.choices(PIECES, k=8)).encode(), file="f"):
                assert document.line_of(0, "y") >= 1
        except InputError:
            refused += 1
    assert 500 < refused < 4500


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: 1\nb: {a: 2}\n---\na: 3\n", []),
        ("a: 1\nb: 2\na: 3\n", [(("a",), 3, 1)]),
        ("x: 1\n---\nl:\n- k: 1\n  'k': 2\n", [(("l", 0, "k"), 5, 4)]),
        ("on: 1\nyes: 2\n", [(("true",), 2, 1)]),
        ("a: &a {k: 1}\nb:\n  <<: *a\n  k: 2\n", []),
        ("a: &a {k: 1, k: 2}\nb: *a\n", [(("a", "k"), 1, 1)]),
        ('{"a": 1}\n{"a": {"b": 1,\n"b": 2}}', [(("a", "b"), 3, 2)]),
    ],
)
def test_repeated_keys_are_listed_with_their_lines(text, expected):
    documents = yamlio.parse(text, file="f")
    assert [repeat for document in documents for repeat in document.repeated_keys()] == expected


def test_an_item_of_a_list_has_only_its_own_repeated_keys():
    text = "kind: List\nitems:\n- kind: A\n- kind: B\n  kind: C\n"
    items = yamlio.load_objects(yamlio.parse(text, file="f"))
    assert [item.repeated_keys() for item in items] == [[], [(("kind",), 5, 4)]]
