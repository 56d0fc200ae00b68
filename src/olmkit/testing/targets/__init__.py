"""The clusters that `olmkit test` runs on. `target` has the interface that the steps use.

`sandbox` implements it for a throwaway sandbox, with the help of `baseline`, and `cluster` for a
cluster that the user named. `namespace` holds what one package's test creates on either.
"""
