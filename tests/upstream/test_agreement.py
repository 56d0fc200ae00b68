"""olmkit gives the answers that upstream's programs gave to the same inputs."""

import asyncio
import json
from contextlib import suppress

import pytest

from olmkit.catalog.model import Catalog
from olmkit.catalog.validate.report import validate_catalog
from olmkit.findings import has_errors
from olmkit.resolver.v0.offline import resolve_objects, subscription_to
from tests.conformance.world import World, blobs
from tests.support import command
from tests.upstream import cases, observe

RECORDED = json.loads(observe.ANSWERS.read_text())


def each(topic, inputs):
    """Parameters `case` and `expected`. An answer to another input would prove nothing."""
    recorded = {name: it["input"] for name, it in RECORDED[topic].items()}
    current = {name: cases.fingerprint(case) for name, case in inputs.items()}
    assert current == recorded, "the inputs have changed; see tests/upstream/record.py"
    rows = [(case, RECORDED[topic][name]["answer"]) for name, case in inputs.items()]
    return pytest.mark.parametrize(("case", "expected"), rows, ids=list(inputs))


@each("render", cases.bundles())
def test_a_bundle_renders_as_in_opm(case, expected, tmp_path):
    assert observe.render(command("catalog"), case, tmp_path) == expected


@each("validate", cases.catalogs())
def test_a_catalog_is_valid_if_opm_says_so(case, expected):
    assert (not has_errors(validate_catalog(Catalog.of(case)))) == expected


@each("install", cases.installs())
def test_the_resolver_chooses_upstreams_first_plan(case, expected):
    catalogs = {"catalog": Catalog.of(blobs(*case.bundles))}
    subscription = subscription_to(case.bundles[0][0]["package"], catalogs)
    subscription["spec"] |= case.subscription
    answer = resolve_objects(catalogs, [subscription])
    assert answer.satisfiable == bool(expected["plans"])
    assert answer.install == (expected["plans"][0][:-1] if expected["plans"] else [])


@each("install", cases.installs())
async def test_the_engine_ends_where_upstream_olm_does(case, expected, cluster, client):
    async with World(client) as world:
        await observe.subscribe(world, case)
        with suppress(TimeoutError):
            async with asyncio.timeout(60):
                while await observe.state(world) != expected:
                    await asyncio.sleep(0.1)
        assert await observe.state(world) == expected
