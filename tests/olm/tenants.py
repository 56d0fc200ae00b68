"""An installed operator with webhooks: the objects that OLM would have made for it."""

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.objects import Kind, dig, name_of, owner_reference, ref
from tests import builders

WIDGET = Kind("tenant.example.com/v2", "Widget", "widgets")
CRD = builders.crd("Widget", WIDGET.group, ["v1", "v2"])
CSV = "widget.v1.0.0"
_KINDS = (
    kinds.API_SERVICE,
    kinds.CLUSTER_ROLE,
    kinds.DEPLOYMENT,
    kinds.ROLE_BINDING,
    kinds.SERVICE,
    kinds.VALIDATING_WEBHOOKS,
)


def webhook(name, namespace, service, **metadata):
    rule = {"apiGroups": [WIDGET.group], "apiVersions": ["*"], "operations": ["DELETE"]}
    hook = {
        "name": "widgets.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"namespace": namespace, "name": service}},
        "rules": [rule | {"resources": ["*"]}],
    }
    return kinds.VALIDATING_WEBHOOKS.new(name, metadata=metadata, webhooks=[hook])


async def settle(client, namespace, *, replicas=0):
    csv = builders.csv(owns=[CRD])
    csv["metadata"] |= {"namespace": namespace, "finalizers": ["operators.coreos.com/csv-cleanup"]}
    csv = await client.once_served(lambda: client.apply(csv))
    marked = {"labels": keys.owned_by(CSV, namespace)}
    owned = marked | {"ownerReferences": [owner_reference(csv)]}
    service = {"namespace": namespace, "name": "widget-operator-service"}
    conversion = {"conversionReviewVersions": ["v1"], "clientConfig": {"service": service}}
    pods = builders.deployment("widget-operator")["spec"] | {"replicas": replicas}
    del pods["template"]["spec"]["serviceAccountName"]
    reader = {"apiGroup": kinds.ROLE.group, "kind": "Role", "name": "reader"}
    for obj in (
        CRD
        | {"spec": CRD["spec"] | {"conversion": {"strategy": "Webhook", "webhook": conversion}}},
        kinds.DEPLOYMENT.new("widget-operator", namespace, metadata=owned, spec=pods),
        kinds.SERVICE.new(
            service["name"], namespace, metadata=owned, spec={"ports": [{"port": 443}]}
        ),
        kinds.CLUSTER_ROLE.new("widget-role", metadata=marked),
        kinds.ROLE_BINDING.new(
            "widget-auth-reader",
            "kube-system",
            metadata={"labels": {keys.MANAGED: "true"}},
            roleRef=reader,
        ),
        webhook("widget-by-olm", namespace, service["name"], **marked),
        webhook("widget-by-itself", namespace, service["name"]),
        kinds.API_SERVICE.new(
            "v1.widget.example.com",
            metadata=marked,
            spec={
                "group": "widget.example.com",
                "version": "v1",
                "service": service,
                "groupPriorityMinimum": 2000,
                "versionPriority": 15,
            },
        ),
    ):
        await client.apply(obj)


async def add_operand(client, namespace, **metadata):
    operand = WIDGET.new("operand", namespace, metadata=metadata)
    return await client.once_served(lambda: client.apply(operand))


async def traces(client):
    """What is left of the operator that should have gone with OLM."""
    listings = [await client.list(kind, metadata_only=True) for kind in (*_KINDS, olm.CSV)]
    left = [ref(obj) for listing in listings for obj in listing if "widget" in name_of(obj)]
    crd = await client.get(kinds.CRD, WIDGET.resource)
    return left + ["conversion"] * (dig(crd, "spec", "conversion", "strategy") == "Webhook")
