# The package uses private parts of Pulumi's SDK and engine, which any release may change. This finds out first.
name: Newest Pulumi

on:
  schedule:
    - cron: "43 4 * * 1,4"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
          fetch-depth: 0 # the upgrade test runs a release's code
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Put the newest CLI first on PATH, where a rehearsal looks for one
        uses: pulumi/actions@v7
        with:
          pulumi-version: latest
      - name: Restore the rehearsal's other tools
        uses: actions/cache/restore@v6
        with:
          path: ~/.cache/pulumi-gpu-cluster
          key: tools-${{ runner.os }}-${{ hashFiles('components/pulumi_gpu_cluster/rehearsal/tools/toolchain.py', 'pyproject.toml') }}
      - name: Install the package, which takes the newest SDK that it allows
        run: make tools
      - name: Check that a rehearsal runs that CLI, and that the SDK is as new
        id: versions
        run: |
          cli=$(.venv/bin/python -c 'from pulumi_gpu_cluster.rehearsal.tools import toolchain; print(toolchain.pulumi_cli())')
          sdk=$(.venv/bin/python -c 'from importlib.metadata import version; print(version("pulumi"))')
          echo "A rehearsal runs $cli $("$cli" version), with the SDK $sdk." | tee --append "$GITHUB_STEP_SUMMARY"
          if [ "$cli" != "$(command -v pulumi)" ] || [ "$("$cli" version)" != "v$sdk" ]; then
            echo "::error::Expected the CLI on PATH, with the SDK's version. If Pulumi is publishing a release, run this again."
            exit 1
          fi
      - name: Test errors and Ctrl-C in providers, reading and editing the state, and outputs of a failed run
        run: make test-all ARGS="$TESTS"
        env:
          TESTS: >-
            tests/platform
            tests/rehearsal/test_toolchain.py
            tests/engine/test_aks_day_two.py
            tests/engine/test_crusoe_faults.py
            tests/engine/test_data.py
            tests/engine/test_gate.py
            tests/engine/test_jobs.py
            tests/engine/test_money.py
            tests/engine/test_provider_failures.py
            tests/engine/test_pulumi_options.py
            tests/engine/test_real_tools.py
            tests/engine/test_stored_states.py
            tests/engine/test_upgrade.py
