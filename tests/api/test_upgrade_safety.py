"""OLM v1's CRD check. The messages here are those of operator-controller v1.11.0."""

import copy
import random

import pytest

from olmkit.api.crd import upgrade_safety, validation
from olmkit.bundle.v1.contents import read_contents
from olmkit.bundle.v1.render import examine
from olmkit.objects import name_of
from tests import builders
from tests.support import SHARED, oracle

FIRST = "added when there was none previously"
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
CHANGES = [
    (TEXT, NUMBER, 'type: type changed : "string" -> "integer"'),
    ({}, {"default": "a<b"}, f'default: default {FIRST} : "\\"a\\\\u003cb\\""'),
    ({"default": 1}, {"default": True}, 'default: default value changed : "1" -> "true"'),
    ({"default": 0}, {}, 'default: default value removed : "0"'),
    ({"pattern": r"\d"}, {}, r'pattern: pattern removed : "\\d" -> ""'),
    ({}, {"nullable": True}, "nullable: nullable added : false -> true"),
    ({"required": ["a"]}, {"required": ["b"]}, "required: new required fields: [b]"),
    ({}, {"enum": ["b", "a"]}, f'enum: enum constraint {FIRST} : ["a" "b"]'),
    ({"enum": [1, 2]}, {}, "enum: allowed enum values removed : [1 2]"),
    ({}, {"maximum": 2147483647}, f"maximum: maximum constraint {FIRST} : 2.147483647e+09"),
    ({"minimum": 0.5}, {"minimum": 1000}, "minimum: minimum increased : 0.5 -> 1000"),
    ({"maxItems": 2000000}, {"maxItems": 1}, "maxItems: maximum decreased : 2000000 -> 1"),
    ({}, {"format": "uri"}, 'unhandled: unhandled changes found (Format "" -> "uri")'),
    (
        {"x-kubernetes-list-map-keys": ["name"], "x-kubernetes-list-type": "map"},
        {},
        'unhandled: unhandled changes found (XListMapKeys []string{"name"} -> nil; '
        'XListType &"map" -> nil)',
    ),
    (
        {"additionalProperties": {"description": "Old."}},
        {"additionalProperties": {"description": "New."}},
        'unhandled: unhandled changes found (Description "Old." -> "New.")',
    ),
]
SAMPLES = ["", "a", "b", "long text", 0, 1, 5, 9, True, None, [], ["a"], [1, 5], {}]


def crd_with(field):
    return builders.crd(schema={"type": "object", "properties": {"spec": field}})


@pytest.mark.parametrize(("old", "new", "detail"), CHANGES)
def test_a_change_gets_upstreams_message(old, new, detail):
    found = upgrade_safety.problems(crd_with(old), crd_with(new))
    assert upgrade_safety.message(crd_with(new), found) == (
        f'validating upgrade for CRD "widgets.example.com": v1: ^.spec: {detail}'
    )


def test_the_checks_of_the_whole_crd_come_first():
    old = builders.crd(versions=("v1", "v2"), schema={"properties": {"spec": TEXT}})
    new = builders.crd(scope="Cluster", schema={"properties": {"other": TEXT}})
    assert list(map(str, upgrade_safety.problems(old, new))) == [
        'scope: scope changed : "Namespaced" -> "Cluster"',
        "storedVersionRemoval: stored versions removed : [v2]",
        "existingFieldRemoval: removed field : v1.^.spec",
        'v1: ^.spec: type: type changed : "string" -> ""',
    ]


def test_every_recorded_pair_agrees():
    def crds(side):
        if isinstance(side, dict):
            return {name_of(side): side}
        bundle, _ = examine(read_contents(SHARED / "corpus" / side))
        return {name_of(crd.value): crd.value for crd in bundle.crds}

    for row in oracle("v1-crds"):
        old, new = crds(row["old"]), crds(row["new"])
        found = [
            (name, problem.version, problem.path, problem.check)
            for name in old.keys() & new.keys()
            for problem in upgrade_safety.problems(old[name], new[name])
        ]
        keys = ("crd", "version", "path", "check")
        expected = [tuple(problem[key] or "" for key in keys) for problem in row["problems"]]
        assert sorted(found) == sorted(expected), row["name"]
        assert row["safe"] == (not found)


def random_schema(chance, depth=2):
    type_ = chance.choice(["string", "integer", "array", "object"][: 4 if depth else 2])
    options = {
        "string": {"minLength": 1, "maxLength": 3, "pattern": "^a", "enum": ["a", "b"]},
        "integer": {"minimum": 1, "maximum": 5, "multipleOf": 5, "enum": [1, 9]},
        "array": {"minItems": 1, "maxItems": 1},
        "object": {"required": ["a"], "minProperties": 1},
    }[type_] | {"nullable": True, "description": "Words."}
    schema = {"type": type_} | {key: it for key, it in options.items() if chance.random() < 0.3}
    if type_ == "array":
        schema["items"] = random_schema(chance, depth - 1)
    if type_ == "object":
        schema["properties"] = {name: random_schema(chance, depth - 1) for name in "ab"}
    return schema


def changed(schema, chance):
    """A copy in which one schema has gained, lost or changed a keyword."""
    target = schema = copy.deepcopy(schema)
    while chance.random() < 0.6 and (inner := [*target.get("properties", {}).values()]):
        target = chance.choice(inner)
    other = random_schema(chance, 1)
    key = chance.choice(sorted(target.keys() | other.keys()))
    if key not in other:
        del target[key]
    elif type(other[key]) is int:
        target[key] = other[key] + chance.randint(0, 4)
    else:
        target[key] = other[key]
    return schema


def random_value(schema, chance):
    if "properties" not in schema:
        return chance.choice(SAMPLES)
    fields = schema["properties"].items()
    return {name: random_value(it, chance) for name, it in fields if chance.random() < 0.8}


def test_a_change_that_passes_rejects_no_resource_that_was_valid():
    chance, passed, refused, compared = random.Random(16), 0, 0, 0
    for _ in range(600):
        old = random_schema(chance)
        new = changed(old, chance)
        assert upgrade_safety.problems(crd_with(old), copy.deepcopy(crd_with(old))) == []
        if found := upgrade_safety.problems(crd_with(old), crd_with(new)):
            refused += 1
            assert all(problem.path.startswith("^.spec") for problem in found)
        elif old != new:
            passed += 1
            before, after = (validation.checker({"properties": {"spec": it}}) for it in (old, new))
            for resource in ({"spec": random_value(old, chance)} for _ in range(30)):
                # A field that is new may have held anything, but the API server pruned it.
                if not before(resource) and old.keys() >= new.keys() & {"items", "properties"}:
                    compared += 1
                    assert not after(resource), (old, new, resource)
    assert min(passed, refused, compared) > 100
