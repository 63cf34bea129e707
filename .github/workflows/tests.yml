name: Tests

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 95
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          fetch-depth: 0 # the upgrade test runs a release's code
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Cache the rehearsal's tools
        uses: actions/cache@v6
        with:
          path: ~/.cache/pulumi-gpu-cluster
          key: tools-${{ runner.os }}-${{ hashFiles('components/pulumi_gpu_cluster/rehearsal/tools/toolchain.py', 'pyproject.toml') }}
      - name: Download AMD's charts, for the tests against their schemas
        run: make charts
      - run: .ci/run
