# A Subscription's config, for `olmkit install --config`.
tolerations:
  - {key: dedicated, operator: Exists}
resources:
  limits: {memory: 256Mi}
