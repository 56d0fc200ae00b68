"""Each message of OLM v1 has a cause, which is permanent or passing."""

import pytest

from olmkit.api import v1
from olmkit.diagnosis.v1.failures import failure_of
from olmkit.findings.remedy import render

RESOLVED = 'error for resolved bundle "w.v2" with version "2.0.0": '
UPGRADING = 'error upgrading from currently installed version "1.0.0": '
NONE = 'no bundles found for package "w"'
PULL = RESOLVED + "error creating image source: "
WALK = 'error walking catalogs: error getting package "w" from catalog "c": '

PERMANENT = [
    ("no-matching-bundle", NONE + ' matching version "9.x" in channels [beta]'),
    ("no-matching-bundle", UPGRADING + NONE),
    ("no-upgrade-edge", UPGRADING + NONE + ' matching version "3.0.0"'),
    ("catalog-priority-tie", "found bundles in multiple catalogs with the same priority [a b]"),
    ("dependency-unsupported", v1.dependency_message("w.v2", "olm.gvk.required")),
    ("webhooks-unsupported", RESOLVED + "unsupported bundle: webhookDefinitions are not supported"),
    ("api-service-unsupported", RESOLVED + "apiServiceDefintions are not supported"),
    ("install-mode-unsupported", RESOLVED + "bundle does not support AllNamespaces install mode"),
    ("kind-unsupported", RESOLVED + 'unsupported resource "x" with kind "Job"'),
    ("webhook-rejected", RESOLVED + 'webhook "v" contains forbidden rule: admission webhook rules'),
    ("bundle-invalid", RESOLVED + 'no ClusterServiceVersion found in "manifests"'),
    ("crd-upgrade-unsafe", RESOLVED + 'validating upgrade for CRD "x": default: "no such host"'),
    ("crd-rejected", RESOLVED + 'no matches for kind "CustomResourceDefinition" in version "a/v1"'),
    ("bundle-api-missing", RESOLVED + 'no matches for kind "PodMonitor" in version "m.io/v1"'),
    ("cert-manager-unavailable", 'no matches for kind "Issuer" in version "cert-manager.io/v1"'),
    ("installer-forbidden", RESOLVED + 'services is forbidden: User "a" cannot list resource'),
    ("extension-object-refused", RESOLVED + 'services "a" is forbidden: exceeded quota: q'),
    ("extension-object-refused", RESOLVED + 'admission webhook "p" denied the request: no'),
    ("extension-namespace-missing", RESOLVED + 'create resource: namespaces "s" not found'),
    ("extension-namespace-missing", "is forbidden: in namespace s because it is being terminated"),
    ("extension-invalid", 'desired version range "x.y" is invalid: improper constraint'),
    ("object-already-exists", "Role 'a' already exists in namespace 's' and cannot be managed by"),
    ("object-already-exists", 'ClusterRole "a" in namespace "" exists and cannot be imported into'),
    ("release-interrupted", "another operation (install/upgrade/rollback) is in progress"),
    ("image-pull-failed", PULL + "reading manifest 2.0.0 in r.example/w: manifest unknown"),
    ("registry-access", PULL + "reading manifest 2.0.0: authentication required"),
    ("registry-access", PULL + "tls: failed to verify certificate: x509: unknown authority"),
    (
        "catalog-not-file-based",
        "source catalog content: catalog image is missing the required label",
    ),
    ("catalog-invalid", "error storing fbc: error walking FBC root: yaml: line 2"),
]
PASSING = [
    ("catalog-not-serving", WALK + 'catalog "c" is not being served'),
    ("catalog-not-serving", WALK + "error performing request: x509: certificate has expired"),
    ("image-pull-failed", PULL + "dial tcp 10.0.0.1:443: connect: connection refused"),
    ("image-pull-failed", PULL + "received unexpected HTTP status: 503 Service Unavailable"),
    ("cert-manager-unavailable", RESOLVED + 'failed calling webhook "webhook.cert-manager.io"'),
    ("extension-failed", RESOLVED + 'failed calling webhook "v.example": no endpoints available'),
    ("extension-failed", RESOLVED + 'create resource: serviceaccounts "w" already exists'),
    ("extension-failed", "something that no release has said yet"),
]


def extension(message, reason="Retrying", status="True", observed=1):
    progress = {"type": "Progressing", "status": status, "reason": reason, "message": message}
    obj = v1.CLUSTER_EXTENSION.new(
        "w",
        spec={"namespace": "s", "source": {"catalog": {"packageName": "w"}}},
        status={"conditions": [progress | {"observedGeneration": observed}]},
    )
    obj["metadata"]["generation"] = 1
    return obj


@pytest.mark.parametrize(("id_", "message"), PERMANENT + PASSING)
def test_a_message_has_a_cause_and_a_remedy_that_keeps_the_extension(id_, message):
    failure = failure_of(extension(message))
    assert (failure.id, failure.permanent) == (id_, (id_, message) in PERMANENT)
    assert failure.remedy
    assert "delete clusterextension" not in render(failure.remedy)


def test_whatever_blocks_is_permanent():
    assert failure_of(extension("new words", "Blocked", "False")).permanent


def test_success_and_an_earlier_spec_are_no_failure():
    assert failure_of(extension("Desired state reached", "Succeeded")) is None
    assert failure_of(extension(NONE, observed=0)) is None
    assert failure_of(v1.CLUSTER_EXTENSION.new("w")) is None
