"""Removing an operator, and only what was made for it.

`discover` lists the objects, by the rules in `v0.ownership`, and `remove` deletes them.
"""
