"""`olmkit test`. Start with `runner`, which hands each package to one of the `targets`.

A target is a sandbox or a cluster that the user named. There a `PackageRunner` takes the package
through the `steps`: each gets a `StepContext` and returns a `StepOutput`. Operators are installed
in a `ScratchNamespace`, which the pytest plugin uses too. `inputs` finds the package, its older
versions and its dependencies. `running` judges the operator's code, which runs in real `pods`, or
as a `local` process for `--run`.
"""
