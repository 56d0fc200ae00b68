"""The names, hashes, labels and conditions that the engine puts on objects."""

import hashlib
import string
from collections.abc import Container, Iterable
from datetime import UTC, datetime
from typing import Any

import msgspec

from olmkit.api import keys
from olmkit.api.csv import Api
from olmkit.objects import Object, dig, name_of, namespace_of, owner_reference, owners_of

MANAGED = {keys.MANAGED: "true"}
AGGREGATION_PREFIX = "olm.opgroup.permissions/"

_BASE62 = string.digits + string.ascii_letters
_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


def digest(value: Any) -> str:
    """SHA-224 in base 62, which fits a label: of a string's text, else of the value's JSON."""
    data = value.encode() if isinstance(value, str) else msgspec.json.encode(value, order="sorted")
    number, text = int.from_bytes(hashlib.sha224(data).digest()), ""
    while number:
        number, digit = divmod(number, 62)
        text = _BASE62[digit] + text
    return text


def generated_name(prefix: str, seed: Any) -> str:
    """A name like those from `generateName`, but the same on every try."""
    suffix = (_NAME_LETTERS[ord(char) % len(_NAME_LETTERS)] for char in digest(seed)[-5:])
    return prefix[:58] + "".join(suffix)


def fnv(text: str) -> str:
    """FNV-1a in 64 bits, which upstream puts into the keys of labels and annotations."""
    value = 0xCBF29CE484222325
    for byte in text.encode():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return f"{value:x}"


def aggregation_label(api: Api | str, level: str) -> str:
    return f"{AGGREGATION_PREFIX}aggregate-to-{fnv(str(api))}-{level}"


def owner_labels(owner: Object) -> dict[str, str]:
    return keys.owned_by(name_of(owner), namespace_of(owner)) | {keys.OWNER_KIND: owner["kind"]}


def labelled_for(csv: Object) -> dict[str, str]:
    """The labels by which a CSV's objects are found, and deleted with it."""
    return MANAGED | keys.components_of(csv) | owner_labels(csv)


def child_of(csv: Object) -> Object:
    """The metadata of an object that the garbage collector removes with the CSV."""
    return {
        "labels": MANAGED | keys.components_of(csv),
        "ownerReferences": [owner_reference(csv)],
    }


def without(fields: Object, unwanted: Container[str]) -> Object:
    return {key: value for key, value in fields.items() if key not in unwanted}


def owner_uids(obj: Object, kind: str) -> set[str]:
    return {owner["uid"] for owner in owners_of(obj) if owner["kind"] == kind}


def reference(obj: Object) -> Object:
    """An ObjectReference."""
    identity = {key: obj["metadata"][key] for key in ("name", "namespace", "uid")}
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], **identity}


def condition(type_: str, holds: bool = True, reason: str = "", message: str = "") -> Object:
    fields = {"type": type_, "status": str(holds), "reason": reason, "message": message}
    return {key: value for key, value in fields.items() if value}


def stamped(conditions: Iterable[Object], obj: Object, now: str) -> list[Object]:
    """The conditions, each with the time at which it took its present status on `obj`."""
    since = {
        (old.get("type"), old.get("status")): old.get("lastTransitionTime")
        for old in dig(obj, "status", "conditions", default=())
    }
    return [
        new | {"lastTransitionTime": since.get((new["type"], new["status"])) or now}
        for new in conditions
    ]


def seconds_since(moment: str | None) -> float:
    """The age of a timestamp, or 0 without one."""
    return (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds() if moment else 0


def dated(status: Object, obj: Object, now: str) -> Object:
    """The status with a `lastUpdated`, which moves only when something else does."""
    old = obj.get("status") or {}
    kept = {key: value for key, value in status.items() if value not in (None, "", [])}
    same = kept | {"lastUpdated": old.get("lastUpdated")} == old
    return old if same else kept | {"lastUpdated": now}


def alongside(csv: Object) -> dict[str, str]:
    """The annotation by which a CRD names a CSV whose plan has written it."""
    identity = f"{namespace_of(csv)}/{name_of(csv)}"
    return {keys.INSTALLED_ALONGSIDE_PREFIX + fnv(identity): identity}
