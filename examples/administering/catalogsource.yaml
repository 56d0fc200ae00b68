# The catalog that `olmkit catalog serve` offers on this machine, as a sandbox reaches it.
apiVersion: operators.coreos.com/v1alpha1
kind: CatalogSource
metadata:
  name: vendor
  namespace: olm
spec:
  sourceType: grpc
  address: 127.0.0.1:30051
