"""The fields of the kinds that OLM decodes into Go types. What Go does not know, OLM drops.

`needs` lists only fields that Go writes back as null, which the API server then refuses.
"""

from typing import Any

from olmkit.checks.shape import ANY, Record, alike

_TEXTS = Record(rest=str)
_OPEN = Record(rest=ANY)
_INT_OR_STRING = (int, str)
_SELECTOR = Record(matchLabels=_TEXTS, matchExpressions=[Record("key operator", values=[str])])
_METADATA = Record(
    "name generateName namespace selfLink uid resourceVersion creationTimestamp",
    generation=int,
    finalizers=[str],
    **alike(_TEXTS, "labels annotations"),
    **alike(ANY, "ownerReferences managedFields"),
)
_RULE = Record(**alike([str], "apiGroups resources resourceNames nonResourceURLs verbs"))

# Pods

_QUANTITIES = Record(rest=(str, int, float))
_RESOURCES = Record(limits=_QUANTITIES, requests=_QUANTITIES, claims=ANY)
_PROBE = Record(
    httpGet=Record("host path scheme", port=_INT_OR_STRING, httpHeaders=[Record("name value")]),
    tcpSocket=Record("host", port=_INT_OR_STRING),
    grpc=Record("service", port=int),
    exec=Record(command=[str]),
    **alike(int, "initialDelaySeconds timeoutSeconds periodSeconds terminationGracePeriodSeconds"),
    **alike(int, "successThreshold failureThreshold"),
)
_SECURITY: dict[str, Any] = {
    "runAsNonRoot": bool,
    **alike(int, "runAsUser runAsGroup"),
    **alike(_OPEN, "seLinuxOptions seccompProfile appArmorProfile windowsOptions"),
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
                **alike(_OPEN, "resourceFieldRef fileKeyRef"),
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
    lifecycle=_OPEN,
    **alike([str], "command args"),
    **alike(bool, "stdin stdinOnce tty"),
    **alike(_PROBE, "livenessProbe readinessProbe startupProbe"),
    **alike([_OPEN], "volumeDevices resizePolicy restartPolicyRules"),
)
_FILES: dict[str, Any] = {
    "defaultMode": int,
    "optional": bool,
    "items": [Record("key path", mode=int)],
}
_VOLUME = Record(
    "name",
    secret=Record("secretName", **_FILES),
    configMap=Record("name", **_FILES),
    **alike(_OPEN, "emptyDir hostPath projected downwardAPI persistentVolumeClaim ephemeral csi"),
    **alike(_OPEN, "image nfs iscsi fc rbd cephfs cinder glusterfs flexVolume flocker gitRepo"),
    **alike(_OPEN, "awsElasticBlockStore azureDisk azureFile gcePersistentDisk vsphereVolume"),
    **alike(_OPEN, "photonPersistentDisk portworxVolume quobyte scaleIO storageos"),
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
    affinity=Record(**alike(_OPEN, "nodeAffinity podAffinity podAntiAffinity")),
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
    **alike(_OPEN, "dnsConfig os overhead schedulingGroup"),
    **alike([_OPEN], "hostAliases readinessGates resourceClaims schedulingGates"),
    **alike([_OPEN], "topologySpreadConstraints ephemeralContainers"),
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

_DESCRIPTOR = Record("path displayName description", value=ANY, **alike([str], "x-descriptors"))
_DESCRIBED = {
    "resources": [Record("name kind version")],
    **alike([_DESCRIPTOR], "specDescriptors statusDescriptors actionDescriptors"),
}
_OWNED_CRD = Record("name version kind displayName description", **_DESCRIBED)
_OWNED_API = Record(
    "name group version kind displayName description deploymentName",
    containerPort=int,
    **_DESCRIBED,
)
_PERMISSION = Record(
    "serviceAccountName", needs="rules", rules=[Record(needs="verbs", **_RULE.fields)]
)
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

_SCHEMA = Record(
    "type format title description pattern id $schema $ref "
    "x-kubernetes-list-type x-kubernetes-map-type",
    **alike(ANY, "default example enum externalDocs dependencies additionalItems"),
    **alike([str], "required x-kubernetes-list-map-keys"),
    **alike(float, "minimum maximum multipleOf"),
    **alike(int, "minLength maxLength minItems maxItems minProperties maxProperties"),
    **alike(bool, "nullable uniqueItems exclusiveMinimum exclusiveMaximum"),
    **alike(bool, "x-kubernetes-preserve-unknown-fields x-kubernetes-embedded-resource"),
    **alike(bool, "x-kubernetes-int-or-string"),
)
_SCHEMA.fields |= {
    "not": _SCHEMA,
    "enum": [ANY],
    "items": (_SCHEMA, [_SCHEMA]),
    "additionalProperties": (_SCHEMA, bool),
    "x-kubernetes-validations": [
        Record("rule message messageExpression reason fieldPath", optionalOldSelf=bool)
    ],
    **alike([_SCHEMA], "allOf anyOf oneOf"),
    **alike(Record(rest=_SCHEMA), "properties patternProperties definitions"),
}
_VALIDATION = Record(openAPIV3Schema=_SCHEMA)
_CLIENT = Record("url caBundle", service=Record("namespace name path", port=int))


def _served(path_key: str) -> dict[str, object]:
    scale = Record("specReplicasPath statusReplicasPath labelSelectorPath")
    column = Record(f"name type format description {path_key}", priority=int)
    return {
        "subresources": Record(status=Record(), scale=scale),
        "additionalPrinterColumns": [column],
        "selectableFields": [Record("jsonPath")],
    }


def _crd_spec(path_key: str, **fields: object) -> Record:
    version = Record("name deprecationWarning", schema=_VALIDATION)
    version.fields |= alike(bool, "served storage deprecated") | _served(path_key)
    names = Record("plural singular kind listKind", shortNames=[str], categories=[str])
    spec = Record("group scope", names=names, versions=[version], preserveUnknownFields=bool)
    spec.fields |= fields
    return spec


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


def _kind(**fields: object) -> Record:
    record = Record("apiVersion kind", metadata=_METADATA, status=ANY)
    record.fields |= fields
    return record


_BINDING = _kind(
    roleRef=Record("apiGroup kind name"), subjects=[Record("apiGroup kind name namespace")]
)
_SERVICE_PORT = Record(
    "name protocol appProtocol", port=int, nodePort=int, targetPort=_INT_OR_STRING
)
_KINDS = {
    "ClusterServiceVersion": _kind(spec=_CSV_SPEC),
    "CustomResourceDefinition": _kind(spec=_CRD_SPEC),
    "Role": _kind(rules=[_RULE]),
    "ClusterRole": _kind(rules=[_RULE], aggregationRule=_OPEN),
    "RoleBinding": _BINDING,
    "ClusterRoleBinding": _BINDING,
    "ConfigMap": _kind(data=_TEXTS, binaryData=_TEXTS, immutable=bool),
    "Secret": _kind(type=str, data=_TEXTS, stringData=_TEXTS, immutable=bool),
    "Service": _kind(
        spec=Record("type clusterIP", ports=[_SERVICE_PORT], selector=_TEXTS, rest=ANY)
    ),
}
_BETA_CRD = _kind(spec=_BETA_CRD_SPEC)
_OTHER = Record("apiVersion kind", metadata=_METADATA, rest=ANY)


def shape_of(api_version: object, kind: object) -> Record:
    if (api_version, kind) == ("apiextensions.k8s.io/v1beta1", "CustomResourceDefinition"):
        return _BETA_CRD
    return _KINDS.get(str(kind), _OTHER)
