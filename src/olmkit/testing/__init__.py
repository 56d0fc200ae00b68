"""`olmkit test`.

`runner` hands each package to a `site`, which is a sandbox or the user's cluster. There `conduct`
takes a `trial` through the `steps`, inside a `workspace` that is cleared afterwards.
"""
