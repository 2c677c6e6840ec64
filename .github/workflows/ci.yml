# Runs the parts of .ci/run side by side, with one for each architecture of ci/matrix.toml.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      parts: ${{ steps.list.outputs.parts }}
    steps:
      - uses: actions/checkout@v4
      - id: list
        shell: bash
        run: cargo xtask matrix | jq -Rnr '"parts=" + (["lint", "oldest", "packages", inputs] | tojson)' >>"$GITHUB_OUTPUT"

  run:
    name: ${{ matrix.part }}
    needs: plan
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: rust:1-bookworm
      # The tests make network and mount namespaces.
      options: --privileged
    strategy:
      fail-fast: false
      matrix:
        part: ${{ fromJSON(needs.plan.outputs.parts) }}
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy rustfmt
      - run: .ci/run "$PART"
        env:
          PART: ${{ matrix.part }}
