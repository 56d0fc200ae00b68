"""What olmkit says that the API server prunes, against a real one."""

import pytest

from olmkit.api.crd import pruning, schema_diff
from olmkit.kube import kinds
from tests.builders import crd

KEEP = {pruning.PRESERVE: True}
KNOWN = {"type": "object", "properties": {"known": {"type": "object"}}}
VALUE = {"known": {"inner": 1}, "unknown": {"inner": [{"deep": 1}]}}


def array(items, **more):
    return {"type": "array", "items": items, **more}


FIELDS = {
    "plain": (KNOWN, VALUE),
    "preserving": (KNOWN | KEEP, VALUE),
    "array": (array(KNOWN), [VALUE]),
    "preservingItems": (array(KNOWN | KEEP), [VALUE]),
    "preservingArray": (array(KNOWN, **KEEP), [VALUE]),
    "preservingArrayOfArrays": (array(array(KNOWN), **KEEP), [[VALUE]]),
    "anything": (KEEP, [VALUE]),
    "map": ({"type": "object", "additionalProperties": KNOWN}, {"key": VALUE}),
    "anyKey": ({"type": "object", "additionalProperties": True}, VALUE | {"a": [VALUE], "b": 1}),
}


async def test_the_api_server_stores_what_olmkit_predicts(client, namespace):
    spec = {"type": "object", "properties": {name: it[0] for name, it in FIELDS.items()}}
    schema = {"type": "object", "properties": {"spec": spec}}
    definition = await client.create(crd(group=f"{namespace}.example.com", schema=schema))
    resource = {
        "apiVersion": f"{namespace}.example.com/v1",
        "kind": "Widget",
        "metadata": {"name": "sample", "namespace": namespace},
        "spec": {name: it[1] for name, it in FIELDS.items()},
    }
    stored = await client.once_served(lambda: client.create(resource))
    await client.delete(kinds.CRD, definition["metadata"]["name"])
    assert pruning.store(resource, schema, is_resource=True).value["spec"] == stored["spec"]


@pytest.mark.parametrize(
    ("old", "new", "loses"),
    [
        (array(KNOWN), array({"type": "object"}), True),
        (array(KNOWN), array({"type": "object"}, **KEEP), False),
        (array(KNOWN, **KEEP), array(KNOWN | KEEP), False),
        (array(KNOWN | KEEP), array(KNOWN, **KEEP), False),
        (array(KNOWN, **KEEP), array(KNOWN), True),
    ],
)
def test_an_array_that_preserves_unknown_fields_does_so_for_its_items(old, new, loses):
    changes = schema_diff.changes(old, new, prunes=True, field=".list")
    assert any(change.is_removal for change in changes) is loses
