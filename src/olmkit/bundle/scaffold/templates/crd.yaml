apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: $plural.$package.example.com
spec:
  group: $package.example.com
  scope: Namespaced
  names:
    kind: "$kind"
    plural: "$plural"
    singular: "$singular"
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                replicas:
                  type: integer
                  minimum: 0
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
