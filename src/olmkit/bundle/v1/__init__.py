"""Bundles as OLM v1 reads, refuses and renders them.

Start at `render.py`, whose `render` turns the `Contents` of `contents.py` into objects or
refusals. `decode.py` passes the CSV and the CRDs through Go's types, `checks.py` has the reasons
for a refusal, and `installer.py` makes the account that releases before v1.11.0 install with.
"""
