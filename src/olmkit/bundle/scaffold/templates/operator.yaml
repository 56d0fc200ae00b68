apiVersion: apps/v1
kind: Deployment
metadata:
  name: "$package"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: "$package"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: "$package"
    spec:
      serviceAccountName: "$package"
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: manager
          image: "$image"
          env:
            # In the bundle, this holds the namespaces that OLM tells the operator to watch.
            - name: WATCH_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
