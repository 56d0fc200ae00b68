import pytest

from olmkit.api.crd import compatibility, validation


def crd(*versions, schema=None, stored=None, **spec):
    """A CRD whose last version is the storage version. A version in brackets is not served."""
    listed = [
        {
            "name": name.strip("()"),
            "served": "(" not in name,
            "storage": name == versions[-1],
            "schema": {"openAPIV3Schema": schema or {"type": "object"}},
        }
        for name in versions
    ]
    names = {"kind": "Widget", "plural": "widgets"}
    return {
        "metadata": {"name": "widgets.shop.test"},
        "spec": {"group": "shop.test", "names": names, "versions": listed, **spec},
        "status": {"storedVersions": stored},
    }


def objections(old, new, *resources):
    listed = dict.fromkeys(compatibility.kinds_to_check(old, new), resources)
    return list(compatibility.objections(old, new, listed))


SMALL = {"properties": {"size": {"type": "integer", "maximum": 3}}}
BIG_WIDGET = {"metadata": {"name": "big", "namespace": "shop"}, "size": 9}


@pytest.mark.parametrize(
    ("old", "new", "dropped"),
    [
        (crd("v1"), crd("v1", "v2"), []),
        (crd("v1"), crd("(v1)", "v2"), []),
        (crd("v1"), crd("v2"), ["v1"]),
        (crd("v1", "v2"), crd("v2"), []),
        (crd("v1", "v2", stored=["v1", "v2"]), crd("v2"), ["v1"]),
        ({"spec": {"version": "v1"}}, {"spec": {"version": "v2"}}, ["v1"]),
    ],
)
def test_a_stored_version_must_remain(old, new, dropped):
    assert compatibility.dropped_versions(old, new) == dropped
    assert len(objections(old, new)) == len(dropped)


def test_existing_resources_must_fit_the_new_schema():
    (objection,) = objections(crd("v1"), crd("v1", schema=SMALL), BIG_WIDGET)
    assert objection.blocking
    assert '"shop/big": updated validation is too restrictive: size:' in objection.message


def test_only_versions_that_both_serve_are_checked():
    assert not objections(crd("v1"), crd("(v1)", "v2", schema=SMALL), BIG_WIDGET)


def test_a_conversion_webhook_is_trusted():
    new = crd("v1", schema=SMALL, conversion={"strategy": "Webhook"})
    assert [item.blocking for item in objections(crd("v1"), new, BIG_WIDGET)] == [False]


def test_the_shared_schema_of_an_old_crd_applies_to_every_version():
    new = crd("v1", validation={"openAPIV3Schema": SMALL})
    assert objections(crd("v1"), new, BIG_WIDGET)


@pytest.mark.parametrize(
    ("schema", "fits", "breaks"),
    [
        ({"type": "string", "nullable": True}, None, 1),
        ({"type": "string"}, "", None),
        ({"x-kubernetes-int-or-string": True}, "50%", 0.5),
        ({"minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"type": "integer", "exclusiveMinimum": True}, 0, "0"),
        ({"enum": ["a", "a"]}, "a", "b"),
        ({"required": [], "additionalProperties": False}, {}, {"a": 1}),
        ({"type": "string", "pattern": r"^\Qa.b\E("}, "a.b", 1),
        ({"type": "string", "format": "date-time"}, "2024-01-02T03:04:05Z", "today"),
        ({"type": "string", "$ref": "other.json"}, "a", 1),
        ({"items": {"properties": {"type": {"maxLength": 1}}}}, [{"type": "a"}], [{"type": "ab"}]),
    ],
)
def test_schemas_are_read_as_kubernetes_reads_them(schema, fits, breaks):
    check = validation.checker({"properties": {"spec": schema}})
    assert check({"spec": fits}) == []
    assert check({"spec": breaks})


def test_a_fault_does_not_quote_the_value():
    check = validation.checker({"properties": {"password": {"maxLength": 3}}})
    (fault,) = check({"password": "hunter2"})
    assert "hunter2" not in fault


WEBHOOK = {"conversion": {"strategy": "Webhook"}}
TEXT = {"type": "string"}


def fields(**properties):
    return {"type": "object", "properties": properties}


def test_a_fault_of_the_conversion_webhook_is_not_held_against_the_new_crd():
    """OLM puts the CSV's webhook on the live CRD, and the bundle's file has none."""
    stricter = {"properties": SMALL["properties"] | {"metadata": {"maxProperties": 1}}}
    live = crd("v1", schema=SMALL, **WEBHOOK)
    assert objections(live, crd("v1", schema=SMALL), BIG_WIDGET) == []
    (objection,) = objections(live, crd("v1", schema=stricter), BIG_WIDGET)
    assert objection.blocking
    assert "size" not in objection.message
    assert objections(crd("v1", schema=SMALL), crd("v1", schema=SMALL), BIG_WIDGET)


def moved(old, new):
    """A CRD that keeps v1 as it was, and stores v2."""
    both = crd("v1", "v2", schema=old)
    both["spec"]["versions"][1]["schema"] = {"openAPIV3Schema": new}
    return both


BOTH, ONE = fields(a=TEXT, b=TEXT), fields(a=TEXT)
OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
DEFAULTED = fields(a=TEXT, b=TEXT | {"default": "en"})


@pytest.mark.parametrize(
    ("old", "new", "stored", "has_webhook", "lost", "narrows"),
    [
        (BOTH, crd("v1", schema=ONE), {"b": "x"}, False, ["b"], True),
        (BOTH, crd("v1", schema=ONE), {"b": "x"}, True, ["b"], True),
        (BOTH, crd("v1", schema=ONE), {"a": "x"}, False, [], True),
        (ONE, crd("v1", schema=BOTH), {"a": "x"}, False, [], False),
        (BOTH, crd("v1", schema=OPEN), {"b": "x"}, False, [], False),
        (OPEN, crd("v1", schema=ONE), {"b": {"c": 1}}, False, ["b"], True),
        (DEFAULTED, crd("v1", schema=ONE), {"b": "en"}, False, [], True),
        (DEFAULTED, crd("v1", schema=ONE), {"b": "fr"}, False, ["b"], True),
        (BOTH, moved(BOTH, ONE), {"b": "x"}, False, ["b"], True),
        (BOTH, moved(BOTH, ONE), {"b": "x"}, True, [], True),
        (BOTH, crd("(v1)", "v2", schema=ONE), {"b": "x"}, True, ["b"], True),
        (
            fields(list={"items": BOTH}, map={"additionalProperties": TEXT}),
            crd("v1", schema=fields(list={"items": ONE}, map={"type": "object"})),
            {"list": [{"a": "x"}, {"b": "x"}], "map": {"key": "x"}},
            False,
            ["list[1].b", "map.key"],
            True,
        ),
    ],
)
def test_pruning_is_found_in_the_resources(old, new, stored, has_webhook, lost, narrows):
    old = crd("v1", schema=old)
    listed = {kind: [{"metadata": {}} | stored] for kind in compatibility.kinds_to_read(old, new)}
    found = compatibility.pruned_fields(old, new, listed, has_webhook=has_webhook)
    assert [field for _, pruned in found for field in pruned] == lost
    assert any(compatibility.narrowings(old, new)) == narrows
    assert not list(compatibility.objections(old, new, listed))  # OLM allows all of these
