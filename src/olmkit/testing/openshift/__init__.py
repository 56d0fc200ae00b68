"""What a test adds to a sandbox in place of OpenShift.

`apis` has the stand-in CRDs, and `users` picks the pods' user. `sandbox/service_ca.py` issues the
certificates.
"""
