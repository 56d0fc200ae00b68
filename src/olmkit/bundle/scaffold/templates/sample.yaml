apiVersion: $package.example.com/v1alpha1
kind: "$kind"
metadata:
  name: sample
spec:
  replicas: 1
