apiVersion: operators.coreos.com/v1alpha1
kind: ClusterServiceVersion
metadata:
  name: greeter.v0.1.0
  annotations:
    capabilities: Seamless Upgrades
    categories: Developer Tools
    containerImage: registry.example.com/greeter:0.1.0
    alm-examples: |-
      [
        {
          "apiVersion": "greeter.example.com/v1",
          "kind": "Greeting",
          "metadata": {"name": "world"},
          "spec": {"name": "world"}
        }
      ]
spec:
  displayName: Greeter
  description: Keeps a ConfigMap with a friendly message for each Greeting.
  version: 0.1.0
  minKubeVersion: 1.17.0
  provider:
    name: olmkit
  installModes:
    - {type: OwnNamespace, supported: true}
    - {type: SingleNamespace, supported: true}
    - {type: MultiNamespace, supported: true}
    - {type: AllNamespaces, supported: true}
  customresourcedefinitions:
    owned:
      - name: greetings.greeter.example.com
        version: v1
        kind: Greeting
        displayName: Greeting
        description: Someone to greet.
  webhookdefinitions:
    - type: ValidatingAdmissionWebhook
      generateName: manners.greeter.example.com
      deploymentName: greeter
      containerPort: 443
      targetPort: 9443
      webhookPath: /manners
      admissionReviewVersions: [v1]
      failurePolicy: Fail
      sideEffects: None
      rules:
        - apiGroups: [greeter.example.com]
          apiVersions: [v1]
          operations: [CREATE, UPDATE]
          resources: [greetings]
  install:
    strategy: deployment
    spec:
      permissions:
        - serviceAccountName: greeter
          rules:
            - apiGroups: [greeter.example.com]
              resources: [greetings]
              verbs: [list, watch, patch]
            - apiGroups: [greeter.example.com]
              resources: [greetings/status]
              verbs: [patch]
            - apiGroups: [""]
              resources: [configmaps]
              verbs: [create, patch]
      deployments:
        - name: greeter
          spec:
            replicas: 1
            selector:
              matchLabels:
                app: greeter
            template:
              metadata:
                labels:
                  app: greeter
              spec:
                serviceAccountName: greeter
                securityContext:
                  runAsNonRoot: true
                containers:
                  - name: manager
                    image: registry.example.com/greeter:0.1.0
                    env:
                      - name: WATCH_NAMESPACE
                        valueFrom:
                          fieldRef:
                            fieldPath: metadata.annotations['olm.targetNamespaces']
                    ports:
                      - {name: webhook, containerPort: 9443}
                    readinessProbe:
                      tcpSocket:
                        port: webhook
                      periodSeconds: 1
                    resources:
                      requests: {cpu: 10m, memory: 96Mi}
