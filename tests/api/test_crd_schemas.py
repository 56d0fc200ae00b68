"""What olmkit says that the API server prunes and refuses, against a real one."""

import re

import pytest

from olmkit.api.crd import pruning, schema_diff, validation
from olmkit.kube import kinds
from olmkit.kube.errors import ApiError
from tests.api.schema_cases import RECENT, SCHEMAS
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


async def create(client, namespace, fields):
    """Create a resource with these fields, each a schema and a value, under a CRD of its own."""
    spec = {"type": "object", "properties": {name: it[0] for name, it in fields.items()}}
    schema = {"type": "object", "properties": {"spec": spec}}
    definition = await client.create(crd(group=f"{namespace}.example.com", schema=schema))
    resource = {
        "apiVersion": f"{namespace}.example.com/v1",
        "kind": "Widget",
        "metadata": {"name": "sample", "namespace": namespace},
        "spec": {name: it[1] for name, it in fields.items()},
    }
    try:
        return schema, resource, await client.once_served(lambda: client.create(resource))
    except ApiError as error:
        return schema, resource, error
    finally:
        await client.delete(kinds.CRD, definition["metadata"]["name"])


async def test_the_api_server_stores_what_olmkit_predicts(client, namespace):
    schema, resource, stored = await create(client, namespace, FIELDS)
    assert pruning.store(resource, schema, is_resource=True).value["spec"] == stored["spec"]


async def test_a_list_passes_for_a_string_only_if_that_has_a_known_format(client, namespace):
    formats = {"bytes": "byte", "time": "date-time", "unknown": "colour", "none": ""}
    fields = {name: ({"type": "string", "format": it}, [1, 2]) for name, it in formats.items()}
    schema, resource, error = await create(client, namespace, fields)
    refused = {cause["field"] for cause in error.causes} - {"<nil>"}
    assert refused == {"spec.unknown", "spec.none"}
    assert {fault.partition(":")[0] for fault in validation.checker(schema)(resource)} == refused


async def test_the_api_server_refuses_the_values_that_the_table_says(client, namespace):
    fields, expected = {}, set()
    for row, (schema, accepted, refused) in enumerate(SCHEMAS):
        for index, value in enumerate([*accepted, *refused]):
            fields[f"row{row}value{index}"] = schema, value
            expected |= {f"row{row}value{index}"} if index >= len(accepted) else set()
    *_, error = await create(client, namespace, fields)
    assert set(re.findall(r"row\d+value\d+", str(error.causes))) == expected


@pytest.mark.parametrize(("schema", "accepted", "refused"), SCHEMAS + RECENT, ids=ascii)
def test_olmkit_refuses_the_values_that_the_table_says(schema, accepted, refused):
    check = validation.checker(schema, bounds=True)
    assert [value for value in [*accepted, *refused] if check(value)] == refused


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
