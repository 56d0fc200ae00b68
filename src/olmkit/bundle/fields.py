"""The shapes of a bundle's manifests. OLM refuses other types, and drops other fields.

`needs` lists only fields that Go writes back as null, which the API server then refuses. This is
the only description of a CSV: the built-in OLM derives its CRD from it, with what `in_crd` adds.
"""

from collections.abc import Mapping
from typing import Self

from olmkit.objects import Object, group_of
from olmkit.yamlio.shapes import Record, Shape, alike


class Struct(Record):
    """A Record of which OLM's CRDs say more, or less, than its Go type does."""

    required: list[str]
    only: list[str] | None
    keywords: Mapping[str, Object | None]

    def in_crd(
        self, required: str = "", /, *, only: str | None = None, **keywords: Object | None
    ) -> Self:
        """Name the required fields, and add OpenAPI keywords to others. None leaves a field out.

        With `only`, the CRD describes just those fields, and lets all others through unchecked.
        """
        self.required, self.keywords = required.split(), keywords
        self.only = None if only is None else only.split()
        return self


def _keyed_by(*keys: str) -> Object:
    """The keywords of a list in which no two items have the same keys."""
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": keys}


def _all_required(names: str) -> Struct:
    return Struct(names).in_crd(names)


_TEXTS = {str: str}
_INT_OR_STRING = (int, str)
_EXPRESSION = Struct("key operator", values=[str]).in_crd("key operator")
SELECTOR = Record(matchLabels=_TEXTS, matchExpressions=[_EXPRESSION])
ICON = _all_required("base64data mediatype")
_METADATA = Struct(
    "name generateName namespace selfLink uid resourceVersion",
    finalizers=[str],
    ownerReferences=[Record("apiVersion kind name uid", controller=bool, blockOwnerDeletion=bool)],
    managedFields=[dict],
    **alike(int, "generation deletionGracePeriodSeconds"),
    **alike(_TEXTS, "labels annotations"),
    **alike(object, "creationTimestamp deletionTimestamp"),
).in_crd(only="annotations labels")
_RULE = Record(**alike([str], "apiGroups resources resourceNames nonResourceURLs verbs"))

# Pods

_QUANTITY = (str, int, float)
_QUANTITIES = {str: _QUANTITY}
_RESOURCES = Record(limits=_QUANTITIES, requests=_QUANTITIES, claims=object)
_HANDLERS: dict[str, Shape] = {
    "httpGet": Record("host path scheme", port=_INT_OR_STRING, httpHeaders=[Record("name value")]),
    "tcpSocket": Record("host", port=_INT_OR_STRING),
    "exec": Record(command=[str]),
}
_HOOK = Record(sleep=Record(seconds=int), **_HANDLERS)
_PROBE = Record(
    grpc=Record("service", port=int),
    **_HANDLERS,
    **alike(int, "initialDelaySeconds timeoutSeconds periodSeconds terminationGracePeriodSeconds"),
    **alike(int, "successThreshold failureThreshold"),
)
_SECURITY: dict[str, Shape] = {
    "runAsNonRoot": bool,
    **alike(int, "runAsUser runAsGroup"),
    **alike(Record("type localhostProfile"), "seccompProfile appArmorProfile"),
    "seLinuxOptions": Record("user role type level"),
    "windowsOptions": dict,
}
_POD_FIELDS: dict[str, Shape] = {
    "fieldRef": Record("apiVersion fieldPath"),
    "resourceFieldRef": Record("containerName resource", divisor=_QUANTITY),
}
_SOURCE = Record("name key", optional=bool)
ENV = Struct(
    "name value",
    valueFrom=Struct(
        fileKeyRef=dict, **alike(_SOURCE, "secretKeyRef configMapKeyRef"), **_POD_FIELDS
    ).in_crd(only=""),
).in_crd("name")
MOUNT = Struct(
    "name mountPath subPath subPathExpr mountPropagation recursiveReadOnly", readOnly=bool
).in_crd("mountPath name", only="mountPath name")
_PORT = Struct("name protocol hostIP", containerPort=int, hostPort=int).in_crd(
    "containerPort", only="containerPort protocol", protocol={"default": "TCP"}
)
_CONTAINER = Struct(
    "name image imagePullPolicy workingDir restartPolicy "
    "terminationMessagePath terminationMessagePolicy",
    env=[ENV],
    envFrom=[Struct("prefix", secretRef=_SOURCE, configMapRef=_SOURCE).in_crd(only="")],
    ports=[_PORT],
    volumeMounts=[MOUNT],
    resources=_RESOURCES,
    securityContext=Record(
        "procMount",
        capabilities=Record(add=[str], drop=[str]),
        **alike(bool, "privileged allowPrivilegeEscalation readOnlyRootFilesystem"),
        **_SECURITY,
    ),
    lifecycle=Record("stopSignal", postStart=_HOOK, preStop=_HOOK),
    **alike([str], "command args"),
    **alike(bool, "stdin stdinOnce tty"),
    **alike(_PROBE, "livenessProbe readinessProbe startupProbe"),
    **alike([dict], "volumeDevices resizePolicy restartPolicyRules"),
).in_crd(
    "name",
    only="name env envFrom ports volumeMounts",
    env=_keyed_by("name"),
    ports=_keyed_by("containerPort", "protocol"),
)
_FILES: dict[str, Shape] = {"optional": bool, "items": [Record("key path", mode=int)]}
_POD_FILES = [Record("path", mode=int, **_POD_FIELDS)]
_PROJECTION = Record(
    downwardAPI=Record(items=_POD_FILES),
    serviceAccountToken=Record("audience path", expirationSeconds=int),
    **alike(Record("name", **_FILES), "secret configMap"),
    **alike(dict, "clusterTrustBundle podCertificate"),
)
VOLUME = Struct(
    "name",
    secret=Record("secretName", defaultMode=int, **_FILES),
    configMap=Record("name", defaultMode=int, **_FILES),
    emptyDir=Record("medium", sizeLimit=_QUANTITY),
    hostPath=Record("path type"),
    projected=Record(defaultMode=int, sources=[_PROJECTION]),
    downwardAPI=Record(defaultMode=int, items=_POD_FILES),
    persistentVolumeClaim=Record("claimName", readOnly=bool),
    **alike(dict, "ephemeral csi"),
    **alike(dict, "image nfs iscsi fc rbd cephfs cinder glusterfs flexVolume flocker gitRepo"),
    **alike(dict, "awsElasticBlockStore azureDisk azureFile gcePersistentDisk vsphereVolume"),
    **alike(dict, "photonPersistentDisk portworxVolume quobyte scaleIO storageos"),
).in_crd("name", only="name")
_NODE_TERM = Record(matchExpressions=[_EXPRESSION], matchFields=[_EXPRESSION])
_NODE_AFFINITY = Record(
    requiredDuringSchedulingIgnoredDuringExecution=Record(nodeSelectorTerms=[_NODE_TERM]),
    preferredDuringSchedulingIgnoredDuringExecution=[Record(weight=int, preference=_NODE_TERM)],
)
_POD_TERM = Record(
    "topologyKey",
    **alike(SELECTOR, "labelSelector namespaceSelector"),
    **alike([str], "namespaces matchLabelKeys mismatchLabelKeys"),
)
_POD_AFFINITY = Record(
    requiredDuringSchedulingIgnoredDuringExecution=[_POD_TERM],
    preferredDuringSchedulingIgnoredDuringExecution=[Record(weight=int, podAffinityTerm=_POD_TERM)],
)
_SPREAD = Record(
    "topologyKey whenUnsatisfiable nodeAffinityPolicy nodeTaintsPolicy",
    labelSelector=SELECTOR,
    matchLabelKeys=[str],
    **alike(int, "maxSkew minDomains"),
)
_POD = Struct(
    "serviceAccountName serviceAccount restartPolicy dnsPolicy hostname hostnameOverride subdomain "
    "nodeName schedulerName priorityClassName preemptionPolicy runtimeClassName",
    needs="containers",
    volumes=[VOLUME],
    imagePullSecrets=[Struct("name").in_crd("name", only="name")],
    tolerations=[Struct("key operator value effect", tolerationSeconds=int).in_crd(only="")],
    nodeSelector=_TEXTS,
    resources=_RESOURCES,
    affinity=Struct(
        nodeAffinity=_NODE_AFFINITY, podAffinity=_POD_AFFINITY, podAntiAffinity=_POD_AFFINITY
    ).in_crd(only=""),
    topologySpreadConstraints=[_SPREAD],
    dnsConfig=Record(nameservers=[str], searches=[str], options=[Record("name value")]),
    hostAliases=[Record("ip", hostnames=[str])],
    readinessGates=[Record("conditionType")],
    os=Record("name"),
    securityContext=Record(
        "fsGroupChangePolicy seLinuxChangePolicy supplementalGroupsPolicy",
        fsGroup=int,
        supplementalGroups=[int],
        sysctls=[Record("name value")],
        **_SECURITY,
    ),
    **alike([_CONTAINER], "containers initContainers"),
    **alike(int, "terminationGracePeriodSeconds activeDeadlineSeconds priority"),
    **alike(bool, "automountServiceAccountToken enableServiceLinks shareProcessNamespace"),
    **alike(bool, "hostNetwork hostPID hostIPC hostUsers setHostnameAsFQDN"),
    **alike(dict, "overhead schedulingGroup"),
    **alike([dict], "resourceClaims schedulingGates ephemeralContainers"),
).in_crd(
    "containers",
    only="containers initContainers volumes "
    "serviceAccountName imagePullSecrets affinity tolerations",
    imagePullSecrets=_keyed_by("name"),
)
SUBSCRIPTION_CONFIG = Record(
    annotations=_TEXTS,
    selector=SELECTOR,
    **{key: _CONTAINER[key] for key in ("env", "envFrom", "resources", "volumeMounts")},
    **{key: _POD[key] for key in ("affinity", "nodeSelector", "tolerations", "volumes")},
)
_DEPLOYMENT_SPEC = Struct(
    needs="selector template",
    selector=SELECTOR,
    template=Record(needs="spec", metadata=_METADATA, spec=_POD),
    strategy=Record(
        "type", rollingUpdate=Record(maxSurge=_INT_OR_STRING, maxUnavailable=_INT_OR_STRING)
    ),
    paused=bool,
    **alike(int, "replicas minReadySeconds revisionHistoryLimit progressDeadlineSeconds"),
).in_crd("selector template", only="selector template")

# ClusterServiceVersion

_DESCRIPTOR = Struct(
    "path displayName description", value=object, **alike([str], "x-descriptors")
).in_crd("path", value={"type": "string", "format": "byte"})
_DESCRIBED = {
    "resources": [_all_required("kind name version")],
    **alike([_DESCRIPTOR], "specDescriptors statusDescriptors actionDescriptors"),
}
# Go has no `group` here, but many CSVs repeat it from the name, which does no harm.
_OWNED_CRD = Struct("name group version kind displayName description", **_DESCRIBED).in_crd(
    "kind name version", group=None
)
_OWNED_API = Struct(
    "name group version kind displayName description deploymentName",
    containerPort=int,
    **_DESCRIBED,
).in_crd("group kind name version")
_PERMISSION = Struct(
    "serviceAccountName", needs="rules", rules=[Struct(needs="verbs", **_RULE).in_crd("verbs")]
).in_crd("rules serviceAccountName")
_WEBHOOK = Struct(
    "type generateName deploymentName webhookPath sideEffects "
    "failurePolicy matchPolicy reinvocationPolicy",
    needs="admissionReviewVersions sideEffects",
    targetPort=_INT_OR_STRING,
    objectSelector=SELECTOR,
    rules=[Record("scope", **alike([str], "apiGroups apiVersions operations resources"))],
    **alike(int, "containerPort timeoutSeconds"),
    **alike([str], "admissionReviewVersions conversionCRDs"),
).in_crd(
    "admissionReviewVersions generateName sideEffects type",
    containerPort={"default": 443, "minimum": 1, "maximum": 65535},
    sideEffects={"nullable": False},  # a pointer in Go, so it gets no zero value when it is absent
    type={"enum": ["ValidatingAdmissionWebhook", "MutatingAdmissionWebhook", "ConversionWebhook"]},
)
_DEPLOYMENT = Struct("name", needs="spec", label=_TEXTS, spec=_DEPLOYMENT_SPEC).in_crd("name spec")
_STRATEGY = Struct(
    needs="deployments",
    deployments=[_DEPLOYMENT],
    **alike([_PERMISSION], "permissions clusterPermissions"),
).in_crd("deployments")
CSV_SPEC = Struct(
    "version release displayName description maturity replaces minKubeVersion",
    install=Struct("strategy", needs="spec", spec=_STRATEGY).in_crd("strategy"),
    installModes=[Struct("type", supported=bool).in_crd("supported type")],
    customresourcedefinitions=Record(owned=[_OWNED_CRD], required=[_OWNED_CRD]),
    apiservicedefinitions=Record(owned=[_OWNED_API], required=[_OWNED_API]),
    webhookdefinitions=[_WEBHOOK],
    nativeAPIs=[_all_required("group kind version")],
    relatedImages=[_all_required("image name")],
    provider=Record("name url"),
    links=[Record("name url")],
    maintainers=[Record("name email")],
    icon=[ICON],
    cleanup=Struct(enabled=bool).in_crd("enabled"),
    selector=SELECTOR,
    **alike([str], "keywords skips"),
    **alike(_TEXTS, "labels annotations"),
).in_crd(
    "displayName install",
    release={"maxLength": 20, "pattern": r"^[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*$"},
)

# CustomResourceDefinition

SCHEMA = Record(
    "type format title description pattern id $schema $ref "
    "x-kubernetes-list-type x-kubernetes-map-type",
    **alike(object, "default example externalDocs dependencies additionalItems"),
    **alike([str], "required x-kubernetes-list-map-keys"),
    **alike(float, "minimum maximum multipleOf"),
    **alike(int, "minLength maxLength minItems maxItems minProperties maxProperties"),
    **alike(bool, "nullable uniqueItems exclusiveMinimum exclusiveMaximum"),
    **alike(bool, "x-kubernetes-preserve-unknown-fields x-kubernetes-embedded-resource"),
    **alike(bool, "x-kubernetes-int-or-string"),
)
"""An `openAPIV3Schema`. Schemas are most of a bundle, so only the validator looks inside."""

SCHEMA |= {
    "not": SCHEMA,
    "enum": list,
    "items": (SCHEMA, [SCHEMA]),
    "additionalProperties": (SCHEMA, bool),
    "x-kubernetes-validations": [
        Record("rule message messageExpression reason fieldPath", optionalOldSelf=bool)
    ],
    **alike([SCHEMA], "allOf anyOf oneOf"),
    **alike({str: SCHEMA}, "properties patternProperties definitions"),
}
_VALIDATION = Record(openAPIV3Schema=dict)
_CLIENT = Record("url caBundle", service=Record("namespace name path", port=int))


def _served(path_key: str) -> dict[str, Shape]:
    scale = Record("specReplicasPath statusReplicasPath labelSelectorPath")
    column = Record(f"name type format description {path_key}", priority=int)
    return {
        "subresources": Record(status=Record(), scale=scale),
        "additionalPrinterColumns": [column],
        "selectableFields": [Record("jsonPath")],
    }


def _crd_spec(path_key: str, **fields: Shape) -> Record:
    flags = alike(bool, "served storage deprecated")
    version = Record("name deprecationWarning", schema=_VALIDATION, **flags, **_served(path_key))
    names = Record("plural singular kind listKind", shortNames=[str], categories=[str])
    return Record(
        "group scope", names=names, versions=[version], preserveUnknownFields=bool, **fields
    )


_CRD_SPEC = _crd_spec(
    "jsonPath",
    conversion=Record(
        "strategy", webhook=Record(clientConfig=_CLIENT, conversionReviewVersions=[str])
    ),
)
_BETA_CRD_SPEC = _crd_spec(
    "JSONPath",
    version=str,
    validation=_VALIDATION,
    conversion=Record("strategy", webhookClientConfig=_CLIENT, conversionReviewVersions=[str]),
    **_served("JSONPath"),
)


def _kind(**fields: Shape) -> Record:
    return Record("apiVersion kind", metadata=_METADATA, status=object, **fields)


_BINDING = _kind(
    roleRef=Record("apiGroup kind name"), subjects=[Record("apiGroup kind name namespace")]
)
_SERVICE_PORT = Record(
    "name protocol appProtocol", port=int, nodePort=int, targetPort=_INT_OR_STRING
)
_SERVICE_SPEC = Record(
    "type clusterIP externalName sessionAffinity externalTrafficPolicy internalTrafficPolicy "
    "ipFamilyPolicy loadBalancerClass loadBalancerIP trafficDistribution",
    ports=[_SERVICE_PORT],
    selector=_TEXTS,
    healthCheckNodePort=int,
    sessionAffinityConfig=Record(clientIP=Record(timeoutSeconds=int)),
    **alike([str], "clusterIPs externalIPs ipFamilies loadBalancerSourceRanges"),
    **alike(bool, "publishNotReadyAddresses allocateLoadBalancerNodePorts"),
)
_REFERENCE = Record("apiVersion kind name namespace uid resourceVersion fieldPath")
_ADMISSION = {
    **{key: _WEBHOOK[key] for key in ("rules", "objectSelector", "admissionReviewVersions")},
    "name": str,
    "clientConfig": _CLIENT,
}
_KINDS = {
    "ClusterServiceVersion": _kind(spec=CSV_SPEC),
    "CustomResourceDefinition": _kind(spec=_CRD_SPEC),
    "Deployment": _kind(spec=_DEPLOYMENT_SPEC),
    "ValidatingWebhookConfiguration": _kind(webhooks=[_ADMISSION]),
    "MutatingWebhookConfiguration": _kind(webhooks=[_ADMISSION]),
    "Role": _kind(rules=[_RULE]),
    "ClusterRole": _kind(rules=[_RULE], aggregationRule=Record(clusterRoleSelectors=[SELECTOR])),
    "RoleBinding": _BINDING,
    "ClusterRoleBinding": _BINDING,
    "ConfigMap": _kind(data=_TEXTS, binaryData=_TEXTS, immutable=bool),
    "Secret": _kind(type=str, data=_TEXTS, stringData=_TEXTS, immutable=bool),
    "Service": _kind(spec=_SERVICE_SPEC),
    "ServiceAccount": _kind(
        automountServiceAccountToken=bool, imagePullSecrets=[Record("name")], secrets=[_REFERENCE]
    ),
}
_PEER = Record(
    ipBlock=Record("cidr", **alike([str], "except")),
    **alike(SELECTOR, "podSelector namespaceSelector"),
)
_POLICY_PORTS = [Record("protocol", port=_INT_OR_STRING, endPort=int)]
# OLM finds these by their API group, so another project's kind may have the same name.
_IN_GROUPS = {
    ("policy", "PodDisruptionBudget"): _kind(
        spec=Record(
            "unhealthyPodEvictionPolicy",
            selector=SELECTOR,
            **alike(_INT_OR_STRING, "minAvailable maxUnavailable"),
        )
    ),
    ("scheduling.k8s.io", "PriorityClass"): _kind(
        value=int, globalDefault=bool, description=str, preemptionPolicy=str
    ),
    ("networking.k8s.io", "NetworkPolicy"): _kind(
        spec=Record(
            podSelector=SELECTOR,
            policyTypes=[str],
            ingress=[Record(ports=_POLICY_PORTS, **alike([_PEER], "from"))],
            egress=[Record(ports=_POLICY_PORTS, to=[_PEER])],
        )
    ),
}
_BETA_CRD = _kind(spec=_BETA_CRD_SPEC)
_OTHER = {"apiVersion": str, "metadata": _METADATA}


def shape_of(kind: str, api_version: object = None) -> Shape:
    if (kind, api_version) == ("CustomResourceDefinition", "apiextensions.k8s.io/v1beta1"):
        return _BETA_CRD
    return _KINDS.get(kind) or _IN_GROUPS.get((group_of(str(api_version)), kind), _OTHER)
