"""The rules about a package folder as a whole, which a pull request to OperatorHub must pass.

They follow the static tests of Red Hat's operator-pipelines. Start at `check.py`.
"""
