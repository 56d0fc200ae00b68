"""Gathering what the phase machine needs to know about a CSV."""

from datetime import UTC, datetime

from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.engine.runtime.cache import key_of
from olmkit.engine.v0.controller import Engine
from olmkit.engine.v0.csvs import conditions, lineage, requirements, serving
from olmkit.engine.v0.csvs.installation import Installation
from olmkit.engine.v0.csvs.phases import Facts
from olmkit.engine.v0.groups import rules
from olmkit.kube import kinds
from olmkit.objects import Object, dig, is_terminating, labels_of, name_of, namespace_of


async def gather(engine: Engine, csv: Object, group: Object) -> tuple[Facts, list[Object]]:
    """The facts about a member of `group`, and the status of its requirements."""
    neighbours = [other for other in engine.csvs(namespace_of(csv)) if not is_terminating(other)]
    earlier, later = lineage.predecessors(csv, neighbours), lineage.successors(csv, neighbours)
    statuses = await requirements.check(engine, csv, earlier)
    installation = Installation(engine, csv, group)
    rotate_at = installation.rotate_at()
    strategy = dig(csv, "spec", "install", "strategy")
    held = earlier and engine.cache.get(olm.OPERATOR_CONDITION, *reversed(key_of(earlier[0])))
    facts = Facts(
        invalid_strategy="" if strategy == "deployment" else "unrecognized install strategy",
        invalid_webhooks=serving.refuse_webhooks(csv),
        owner_conflict=_owner_conflict(engine, csv, neighbours, [csv, *earlier, *later]),
        requirements_met=requirements.are_met(statuses),
        predecessor=csvs.phase(earlier[0]) if earlier else None,
        not_upgradeable=conditions.objection(held) if held else "",
        successor=name_of(later[0]) if later else "",
        superseded=any(csvs.phase(other) == "Succeeded" for other in later),
        fails_forward=rules.fails_forward(group),
        certificates_due=rotate_at is not None and rotate_at <= datetime.now(UTC),
        trouble=installation.trouble(),
    )
    return facts, statuses


def _owner_conflict(
    engine: Engine, csv: Object, neighbours: list[Object], chain: list[Object]
) -> str:
    relatives = set(map(key_of, chain))
    owned = {crd["name"] for crd in csvs.crds(csv, "owned")}
    for other in neighbours:
        claimed = (crd["name"] for crd in csvs.crds(other, "owned"))
        if key_of(other) not in relatives and not owned.isdisjoint(claimed):
            return "conflicting CRD owner in namespace"
    for api in csvs.api_services(csv, "owned"):
        if live := engine.cache.get(kinds.API_SERVICE, csvs.api_service_name(api)):
            marks = labels_of(live)
            if (marks.get(keys.OWNER_NAMESPACE), marks.get(keys.OWNER)) not in relatives:
                return "unable to adopt APIService"
    return ""
