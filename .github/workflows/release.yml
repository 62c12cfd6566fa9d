# On a tag, builds a wheel and a plain binary for each platform, tries both, and keeps them as the run's artifacts.
# It publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v4
      - name: The tag names the crate's version
        if: github.ref_type == 'tag'
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml

  build:
    needs: version
    strategy:
      fail-fast: false
      matrix:
        # Each runs on its own platform, so that what it builds can be tried.
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      # The oldest that the package supports.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.10"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: "1.95"
          manylinux: "2_28"
          args: --profile dist --out wheels
      - name: Try the wheel
        run: python python/smoke.py wheels/*.whl
      # Taken from the wheel, so that on Linux it too needs only the older C library.
      - name: Pack and try the plain binary
        run: |
          python -m zipfile --extract wheels/*.whl unpacked
          mkdir binaries "regie-$TARGET"
          cp unpacked/*.data/scripts/regie* LICENSE-* README.md "regie-$TARGET"
          chmod +x "regie-$TARGET"/regie*
          python python/smoke.py --binary "regie-$TARGET"/regie*
          tar -czf "binaries/regie-$TARGET.tar.gz" "regie-$TARGET"
      - uses: actions/upload-artifact@v4
        with:
          name: regie-${{ matrix.target }}
          if-no-files-found: error
          path: |
            wheels/*.whl
            binaries/*.tar.gz
