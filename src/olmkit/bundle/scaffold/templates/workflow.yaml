name: Bundle

on:
  push:
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # The sandbox's Kubernetes binaries are downloaded once, and kept here.
      - uses: actions/cache@v4
        with:
          path: ~/.cache/olmkit
          key: olmkit-$olmkit-$${{ runner.os }}-$${{ runner.arch }}
      # If you install olmkit from git or from a wheel, name that here instead.
      - run: pip install olmkit==$olmkit
      - run: olmkit test bundle
