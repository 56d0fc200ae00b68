apiVersion: v1
kind: ServiceAccount
metadata:
  name: "$package"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "$package"
rules:
  - apiGroups: [$package.example.com]
    resources: ["$plural", $plural/status]
    verbs: [get, list, watch, update, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "$package"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "$package"
subjects:
  - kind: ServiceAccount
    name: "$package"
