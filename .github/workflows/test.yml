name: test
on: [push, pull_request]
permissions:
  contents: read
env:
  TINYFEED_OFFLINE: 1
jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y pocl-opencl-icd ocl-icd-libopencl1 qemu-user
      - run: python3 -m venv .venv && .venv/bin/pip install -q --no-compile -e ".[test]" && .venv/bin/pytest -n 2
      - run: .venv/bin/pip install -q -e ".[cuda]" && .venv/bin/pytest -n 2 -m slow
      - run: .venv/bin/pip install -q -e ".[lint]" && .venv/bin/ruff check . && .venv/bin/mypy
