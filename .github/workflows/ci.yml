# Runs .ci/run, which needs no GPU. It installs Debian's compilers and tools, and takes CUDA, NCCL
# and the rest from conda-forge through micromamba.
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
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: debian:12
      # The tests of several hosts make network namespaces, and MPI needs shared memory.
      options: --init --privileged --shm-size 2g
    steps:
      - name: Install what the next steps need
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends ca-certificates git python3
          git config --global --add safe.directory '*'
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: .ci/run
