"""Upstream's recorded answers."""

import pytest

from olmkit.catalog.model import Catalog
from olmkit.resolver.v0.offline import resolve_objects
from tests.support import needs_shared, oracle


@needs_shared
@pytest.mark.parametrize("name", ["resolver", "resolver-large"])
def test_every_answer_agrees_with_upstream(name):
    cases, disagreeing = oracle(name), []
    for case in cases:
        catalogs = {name: Catalog.of(blobs) for name, blobs in case["catalogs"].items()}
        answer = resolve_objects(catalogs, case["objects"])
        ours = {"satisfiable": answer.satisfiable, "install": answer.install}
        invalid = "error-prevented-resolution" in case["tags"]
        if ours != case["expected"] or bool(answer.error) != invalid:
            disagreeing.append((case["name"], case["expected"], answer.explanation))
        assert answer.satisfiable or (answer.explanation and answer.message)
    assert cases
    assert disagreeing == []
