# Checked with actionlint. It has never been run on GitHub.
name: tests

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1" # weekly, with the newest release of every dependency

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.x"] # the oldest that is supported, and the newest release
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2 # tests/run --all installs the real servers with it
        with:
          init-shell: none
      - name: Let bubblewrap make user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      # GitHub sets CI=true, so a test that lacks its program fails.
      - if: github.event_name != 'schedule'
        run: tests/run --all
      - if: github.event_name == 'schedule'
        run: tests/run --all --latest

  # Seamline has never been run on macOS, and nor has this job. Until it passes, it does not fail the workflow.
  macos:
    runs-on: macos-15
    timeout-minutes: 30
    continue-on-error: true
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: tests/run
