from datetime import UTC, datetime

import pytest

from olmkit.kube import kinds
from olmkit.objects import timestamp
from olmkit.olm.installation import judge_ownership
from olmkit.olm.inventory import DIGEST


def made(kind, name, second, revision=5, namespace=None, **metadata):
    moment = timestamp(datetime.fromtimestamp(1e9 + second, UTC))
    metadata |= {"uid": name, "creationTimestamp": moment, "resourceVersion": str(revision)}
    return kind.new(name, namespace, metadata=metadata)


CRD, ROLE = made(kinds.CRD, "crd", 0), made(kinds.CLUSTER_ROLE, "role", 3)


@pytest.mark.parametrize(
    ("second", "revision", "beside", "is_olms"),
    [
        pytest.param(2, 9, [CRD, ROLE], True, id="right after the CRDs"),
        pytest.param(0, 9, [CRD], True, id="after them, in the same second"),
        pytest.param(0, 4, [CRD, ROLE], False, id="before them, in the same second"),
        pytest.param(-1, 9, [CRD, ROLE], False, id="before them, and changed since"),
        pytest.param(3600, 9, [CRD], False, id="long after leftover CRDs"),
        pytest.param(2, 9, [ROLE], True, id="the CRDs are deleted already"),
        pytest.param(-3600, 1, [ROLE], False, id="long before what remains"),
        pytest.param(0, 1, [], False, id="no OLM at all"),
    ],
)
def test_another_installers_namespace_is_known_by_its_age(second, revision, beside, is_olms):
    namespace = made(kinds.NAMESPACE, "operators", second, revision)
    assert judge_ownership([namespace, *beside], {}) == {"operators": is_olms}


def test_the_record_and_olmkits_mark_beat_age():
    late = made(kinds.NAMESPACE, "olm", 2)
    early = made(kinds.NAMESPACE, "operators", -60, annotations={DIGEST: "d"})
    assert judge_ownership([late, early, CRD], {"olm": False}) == {"olm": False, "operators": True}


def test_kubernetes_own_namespaces_are_never_olms():
    assert judge_ownership(
        [made(kinds.NAMESPACE, "kube-system", 2), CRD], {"kube-system": True}
    ) == {"kube-system": False}


def test_a_policy_from_a_later_upgrade_is_olms_only_in_olms_namespace():
    found = [
        CRD,
        made(kinds.NETWORK_POLICY, "ours", 3600, namespace="olm"),
        made(kinds.NETWORK_POLICY, "theirs", 3600, namespace="operators"),
        made(kinds.NAMESPACE, "olm", 1),
        made(kinds.NAMESPACE, "operators", -60),
    ]
    assert [uid for uid, is_olms in judge_ownership(found, {}).items() if is_olms] == [
        "olm",
        "ours",
    ]
