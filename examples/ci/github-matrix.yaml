# A GitHub Actions workflow for a repository with a folder of packages under operators/.
# It tests the packages that a pull request changes, in four shards on each of two Kubernetes
# versions. Findings appear as annotations and in each job's summary.
name: operators
on:
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        kubernetes: ["1.30", "1.34"]
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # --changed-since needs the history
      - uses: actions/cache@v4
        with:
          path: ~/.cache/olmkit
          key: olmkit-${{ runner.arch }}-${{ matrix.kubernetes }}
      - run: pipx install "$OLMKIT"
        env:
          OLMKIT: ${{ vars.OLMKIT_SOURCE }} # what pip should install: a git URL or a wheel
      - run: >-
          olmkit test operators
          --changed-since "origin/$GITHUB_BASE_REF"
          --k8s-version ${{ matrix.kubernetes }}
          --shard ${{ matrix.shard }}/4
          --junit results/junit.xml
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: results-${{ matrix.kubernetes }}-${{ matrix.shard }}
          path: results
