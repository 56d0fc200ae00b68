"""The shapes of a bundle's manifests. OLM refuses other types, and drops other fields.

`needs` lists only fields that Go writes back as null, which the API server then refuses.
"""

from olmkit.yamlio.shapes import Record, Shape, alike

_TEXTS = {str: str}
_INT_OR_STRING = (int, str)
_SELECTOR = Record(matchLabels=_TEXTS, matchExpressions=[Record("key operator", values=[str])])
_METADATA = Record(
    "name generateName namespace selfLink uid resourceVersion",
    generation=int,
    finalizers=[str],
    **alike(_TEXTS, "labels annotations"),
    **alike(object, "creationTimestamp ownerReferences managedFields"),
)
_RULE = Record(**alike([str], "apiGroups resources resourceNames nonResourceURLs verbs"))

# Pods

_QUANTITIES = {str: (str, int, float)}
_RESOURCES = Record(limits=_QUANTITIES, requests=_QUANTITIES, claims=object)
_PROBE = Record(
    httpGet=Record("host path scheme", port=_INT_OR_STRING, httpHeaders=[Record("name value")]),
    tcpSocket=Record("host", port=_INT_OR_STRING),
    grpc=Record("service", port=int),
    exec=Record(command=[str]),
    **alike(int, "initialDelaySeconds timeoutSeconds periodSeconds terminationGracePeriodSeconds"),
    **alike(int, "successThreshold failureThreshold"),
)
_SECURITY: dict[str, Shape] = {
    "runAsNonRoot": bool,
    **alike(int, "runAsUser runAsGroup"),
    **alike(dict, "seLinuxOptions seccompProfile appArmorProfile windowsOptions"),
}
_SOURCE = Record("name key", optional=bool)
_CONTAINER = Record(
    "name image imagePullPolicy workingDir restartPolicy "
    "terminationMessagePath terminationMessagePolicy",
    env=[
        Record(
            "name value",
            valueFrom=Record(
                fieldRef=Record("apiVersion fieldPath"),
                **alike(_SOURCE, "secretKeyRef configMapKeyRef"),
                **alike(dict, "resourceFieldRef fileKeyRef"),
            ),
        )
    ],
    envFrom=[Record("prefix", secretRef=_SOURCE, configMapRef=_SOURCE)],
    ports=[Record("name protocol hostIP", containerPort=int, hostPort=int)],
    volumeMounts=[
        Record(
            "name mountPath subPath subPathExpr mountPropagation recursiveReadOnly", readOnly=bool
        )
    ],
    resources=_RESOURCES,
    securityContext=Record(
        "procMount",
        capabilities=Record(add=[str], drop=[str]),
        **alike(bool, "privileged allowPrivilegeEscalation readOnlyRootFilesystem"),
        **_SECURITY,
    ),
    lifecycle=dict,
    **alike([str], "command args"),
    **alike(bool, "stdin stdinOnce tty"),
    **alike(_PROBE, "livenessProbe readinessProbe startupProbe"),
    **alike([dict], "volumeDevices resizePolicy restartPolicyRules"),
)
_FILES: dict[str, Shape] = {
    "defaultMode": int,
    "optional": bool,
    "items": [Record("key path", mode=int)],
}
_VOLUME = Record(
    "name",
    secret=Record("secretName", **_FILES),
    configMap=Record("name", **_FILES),
    **alike(dict, "emptyDir hostPath projected downwardAPI persistentVolumeClaim ephemeral csi"),
    **alike(dict, "image nfs iscsi fc rbd cephfs cinder glusterfs flexVolume flocker gitRepo"),
    **alike(dict, "awsElasticBlockStore azureDisk azureFile gcePersistentDisk vsphereVolume"),
    **alike(dict, "photonPersistentDisk portworxVolume quobyte scaleIO storageos"),
)
_POD = Record(
    "serviceAccountName serviceAccount restartPolicy dnsPolicy hostname hostnameOverride subdomain "
    "nodeName schedulerName priorityClassName preemptionPolicy runtimeClassName",
    needs="containers",
    volumes=[_VOLUME],
    imagePullSecrets=[Record("name")],
    tolerations=[Record("key operator value effect", tolerationSeconds=int)],
    nodeSelector=_TEXTS,
    resources=_RESOURCES,
    affinity=Record(**alike(dict, "nodeAffinity podAffinity podAntiAffinity")),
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
    **alike(dict, "dnsConfig os overhead schedulingGroup"),
    **alike([dict], "hostAliases readinessGates resourceClaims schedulingGates"),
    **alike([dict], "topologySpreadConstraints ephemeralContainers"),
)
_DEPLOYMENT_SPEC = Record(
    needs="selector template",
    selector=_SELECTOR,
    template=Record(needs="spec", metadata=_METADATA, spec=_POD),
    strategy=Record(
        "type", rollingUpdate=Record(maxSurge=_INT_OR_STRING, maxUnavailable=_INT_OR_STRING)
    ),
    paused=bool,
    **alike(int, "replicas minReadySeconds revisionHistoryLimit progressDeadlineSeconds"),
)

# ClusterServiceVersion

_DESCRIPTOR = Record("path displayName description", value=object, **alike([str], "x-descriptors"))
_DESCRIBED = {
    "resources": [Record("name kind version")],
    **alike([_DESCRIPTOR], "specDescriptors statusDescriptors actionDescriptors"),
}
# Go has no `group` here, but many CSVs repeat it from the name, which does no harm.
_OWNED_CRD = Record("name group version kind displayName description", **_DESCRIBED)
_OWNED_API = Record(
    "name group version kind displayName description deploymentName",
    containerPort=int,
    **_DESCRIBED,
)
_PERMISSION = Record("serviceAccountName", needs="rules", rules=[Record(needs="verbs", **_RULE)])
_WEBHOOK = Record(
    "type generateName deploymentName webhookPath sideEffects "
    "failurePolicy matchPolicy reinvocationPolicy",
    needs="admissionReviewVersions sideEffects",
    targetPort=_INT_OR_STRING,
    objectSelector=_SELECTOR,
    rules=[Record("scope", **alike([str], "apiGroups apiVersions operations resources"))],
    **alike(int, "containerPort timeoutSeconds"),
    **alike([str], "admissionReviewVersions conversionCRDs"),
)
_STRATEGY = Record(
    needs="deployments",
    deployments=[Record("name", needs="spec", label=_TEXTS, spec=_DEPLOYMENT_SPEC)],
    **alike([_PERMISSION], "permissions clusterPermissions"),
)
_CSV_SPEC = Record(
    "version release displayName description maturity replaces minKubeVersion",
    install=Record("strategy", needs="spec", spec=_STRATEGY),
    installModes=[Record("type", supported=bool)],
    customresourcedefinitions=Record(owned=[_OWNED_CRD], required=[_OWNED_CRD]),
    apiservicedefinitions=Record(owned=[_OWNED_API], required=[_OWNED_API]),
    webhookdefinitions=[_WEBHOOK],
    nativeAPIs=[Record("group version kind")],
    relatedImages=[Record("name image")],
    provider=Record("name url"),
    links=[Record("name url")],
    maintainers=[Record("name email")],
    icon=[Record("base64data mediatype")],
    cleanup=Record(enabled=bool),
    selector=_SELECTOR,
    **alike([str], "keywords skips"),
    **alike(_TEXTS, "labels annotations"),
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
_ADMISSION = {
    **{key: _WEBHOOK[key] for key in ("rules", "objectSelector", "admissionReviewVersions")},
    "name": str,
    "clientConfig": _CLIENT,
}
_KINDS = {
    "ClusterServiceVersion": _kind(spec=_CSV_SPEC),
    "CustomResourceDefinition": _kind(spec=_CRD_SPEC),
    "Deployment": _kind(spec=_DEPLOYMENT_SPEC),
    "ValidatingWebhookConfiguration": _kind(webhooks=[_ADMISSION]),
    "MutatingWebhookConfiguration": _kind(webhooks=[_ADMISSION]),
    "Role": _kind(rules=[_RULE]),
    "ClusterRole": _kind(rules=[_RULE], aggregationRule=dict),
    "RoleBinding": _BINDING,
    "ClusterRoleBinding": _BINDING,
    "ConfigMap": _kind(data=_TEXTS, binaryData=_TEXTS, immutable=bool),
    "Secret": _kind(type=str, data=_TEXTS, stringData=_TEXTS, immutable=bool),
    "Service": _kind(
        spec={"type": str, "clusterIP": str, "ports": [_SERVICE_PORT], "selector": _TEXTS}
    ),
}
_BETA_CRD = _kind(spec=_BETA_CRD_SPEC)
_OTHER = {"apiVersion": str, "metadata": _METADATA}


def shape_of(kind: str, api_version: object = None) -> Shape:
    if (kind, api_version) == ("CustomResourceDefinition", "apiextensions.k8s.io/v1beta1"):
        return _BETA_CRD
    return _KINDS.get(kind, _OTHER)
