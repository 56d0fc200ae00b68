"""OLM v0's resolver. Start at `resolve.py`, or at `offline.py` for input from files.

`sources` indexes catalogs and installed CSVs, and `requirements` parses what a bundle needs.
`resolve` turns both into constraints for `solver`, and `reasons` words each constraint.
"""
