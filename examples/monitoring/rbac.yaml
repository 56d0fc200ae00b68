# All that `olmkit doctor` reads, on either OLM. It writes nothing, and reads no Secret.
apiVersion: v1
kind: Namespace
metadata:
  name: olmkit-doctor
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: olmkit-doctor
  namespace: olmkit-doctor
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: olmkit-doctor
rules:
  # OLM v0.
  - apiGroups: [operators.coreos.com]
    resources:
      - catalogsources
      - clusterserviceversions
      - installplans
      - olmconfigs
      - operatorconditions
      - operatorgroups
      - operators
      - subscriptions
    verbs: [list]
  - apiGroups: [packages.operators.coreos.com]
    resources: [packagemanifests]
    verbs: [list]
  # OLM v1.
  - apiGroups: [olm.operatorframework.io]
    resources: [clustercatalogs, clusterextensions]
    verbs: [list]
  # The workloads of operators, of catalogs and of OLM itself, and why they fail.
  - apiGroups: [""]
    resources: [events, pods, services]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list]
  # Namespaces that hang, dead webhooks and APIs, and what removed operators have left behind.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings, clusterroles, roles]
    verbs: [list]
  # The catalogs that `olmkit run bundle` stores. Drop this rule if nobody uses that command.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  # Whether `olmkit engine` runs. Drop this rule if the cluster has upstream's OLM.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [olmkit-engine]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: olmkit-doctor
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: olmkit-doctor
subjects:
  - kind: ServiceAccount
    name: olmkit-doctor
    namespace: olmkit-doctor
