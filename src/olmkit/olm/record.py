"""The record of an install or uninstall, which olmkit writes before it changes anything.

The record lives in kube-system, because it must be there before OLM's namespace and after it.
Each generation of OLM has its own.
"""

from typing import Annotated

import msgspec

from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import Step, kubectl
from olmkit.kube.client import Client
from olmkit.objects import dig
from olmkit.olm.inventory import V0, Generation, Item

FORMAT = 1

_KEY = "record.json"


class Record(msgspec.Struct, rename="camel"):
    namespace: str
    version: Annotated[str, msgspec.Meta(pattern=r"^(\d+\.\d+\.\d+.*)?$")] = ""
    inventory: tuple[Item, ...] = ()
    """The release's objects."""
    dropped: tuple[Item, ...] = ()
    """Objects of an earlier release that are to be deleted."""
    ownership: dict[str, bool] = msgspec.field(default_factory=dict)
    """By UID, whether a namespace or policy came with OLM. The evidence may not last."""
    image_mirrors: dict[str, str] = msgspec.field(default_factory=dict)
    default_catalog: bool = True


async def read(client: Client, generation: Generation = V0) -> Record | None:
    stored = await client.get(*generation.record.address)
    if stored is None:
        return None
    found = dig(stored, "data", "format", default="")
    if found.isdecimal() and int(found) > FORMAT:
        raise OlmkitError("a newer olmkit manages this cluster's OLM; upgrade olmkit")
    try:
        return msgspec.json.decode(dig(stored, "data", _KEY, default=""), type=Record)
    except msgspec.DecodeError as error:
        message = f"the record of OLM's installation is damaged ({error})"
        fix: list[Step] = ["olmkit can work without it, so delete it:", kubectl("delete", stored)]
        finding = Finding("olm-record-damaged", "error", message, generation.record.ref, fix=fix)
        raise OlmkitError.of(finding) from None


async def write(client: Client, record: Record, generation: Generation) -> None:
    data = {"format": str(FORMAT), _KEY: msgspec.json.encode(record).decode()}
    kind, name, namespace = generation.record.address
    await client.apply(kind.new(name, namespace, data=data))
