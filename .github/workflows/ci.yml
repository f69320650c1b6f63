name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

env:
  PIP_CONSTRAINT: ${{ github.workspace }}/.ci/constraints.txt
  HF_HOME: ${{ github.workspace }}/.hub_cache

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        # The pinned OpenCV needs macOS 15, and TensorFlow has no wheels for Intel Macs.
        os: [ubuntu-24.04, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - name: Keep line endings as they are committed
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
          cache: pip
          cache-dependency-path: .ci/constraints.txt
      - name: Keep the backbones' weights
        uses: actions/cache@v4
        with:
          path: ${{ env.HF_HOME }}
          key: weights-${{ runner.os }}-${{ hashFiles('twostage/backbones/presets.py') }}
      - name: Let Chromium, which shows the reports to the tests, start its sandbox
        if: runner.os == 'Linux'
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: python -m pip install -e '.[test]'
      - name: Run the demo as a new user would, with the system's own text encoding
        run: |
          mkdir "$RUNNER_TEMP/José" && cd "$RUNNER_TEMP/José"
          TWOSTAGE_CACHE_DIR=convertés twostage demo
      - run: python -m pytest -n 2 --dist loadfile
        env:
          # The tests read text without naming its encoding. tests/test_other_systems.py checks that twostage never does.
          PYTHONUTF8: "1"

  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # .ci/installed clones the checkout.
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
          cache: pip
          cache-dependency-path: .ci/constraints.txt
      - run: python -m pip install -e '.[dev]'
      - run: ruff check . && ruff format --check .
      - run: mypy && mypy --platform win32
      - run: lint-imports
      - run: bash .ci/installed
