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
        with:
          fetch-depth: 0 # the version to upgrade from is found in the history
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # The sandbox's Kubernetes binaries and images are downloaded once, and kept here.
      - uses: actions/cache@v4
        with:
          path: ~/.cache/olmkit
          key: olmkit-$olmkit-$${{ runner.os }}-$${{ runner.arch }}
      # olmkit is on no package index, so say where pip finds it: a git URL or a wheel.
      - run: pip install "$${OLMKIT:?set the repository variable OLMKIT_SOURCE}"
        env:
          OLMKIT: $${{ vars.OLMKIT_SOURCE }}
      # Real pods run in user namespaces, which Ubuntu's AppArmor confines.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # $advice
      - run: olmkit test bundle$flags
