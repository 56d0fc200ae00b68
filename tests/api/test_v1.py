"""What tells the objects of OLM v1's two ways to apply a bundle apart."""

import pytest

from olmkit.api import v1

KEEP, REVISION = {v1.RESOURCE_POLICY: "keep"}, {v1.REVISION: "2"}


@pytest.mark.parametrize(
    ("owner", "annotations", "is_in_object_set", "is_kept"),
    [
        ("widget", KEEP, False, True),
        ("widget", REVISION, True, False),
        ("widget", KEEP | REVISION, True, False),
        ("gadget", REVISION, False, False),
        ("widget", {}, False, False),  # an operator may copy its labels to what it makes
    ],
)
def test_only_helm_keeps_an_object(owner, annotations, is_in_object_set, is_kept):
    obj = {"metadata": {"labels": v1.owned_by(owner), "annotations": annotations}}
    assert (v1.is_in_object_set(obj, "widget"), v1.is_kept(obj)) == (is_in_object_set, is_kept)
    assert not v1.is_in_object_set({"metadata": {"annotations": annotations}}, "")
