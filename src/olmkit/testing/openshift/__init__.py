"""What a sandbox gets in place of OpenShift: its APIs, its certificates and its users.

`apis` has the stand-in CRDs, `service_ca` issues certificates, and `users` picks the pods' user.
"""
