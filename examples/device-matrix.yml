# A GitHub Actions workflow: a job for each device and shard, and one job that merges their results.
# List the same targets as `required_targets` in conformance.toml, and a job that never ran fails the merge.
# These versions of the actions run on Node 24, and need a self-hosted runner of version 2.327.1 or later.
# Paddle has no wheels for the Python of Ubuntu 26.04, so the hosted jobs name an earlier image.
name: conformance
# In a public repository, `pull_request` would let any fork's code run on your own runners.
on: [push, workflow_dispatch]

jobs:
  device:
    strategy:
      fail-fast: false
      matrix:
        device:
          - { name: cpu, target: "paddle:cpu", runner: ubuntu-24.04, extras: "[paddle]" }
          # These runners have their vendor's build of the framework already.
          - { name: xpu, target: "paddle:xpu:0", runner: kunlunxin, extras: "" }
          - { name: npu, target: "torch:npu:0", runner: ascend-910b, extras: "" }
        shard: [1, 2]
    runs-on: ${{ matrix.device.runner }}
    env:
      NAME: ${{ matrix.device.name }}-${{ matrix.shard }}
    steps:
      - uses: actions/checkout@v5
        with: { submodules: true }
      - run: python3 -m pip install "./third_party/op-conformance${{ matrix.device.extras }}"
      - run: >
          python3 -m conformance run --target "${{ matrix.device.target }}" --shard "${{ matrix.shard }}/2"
          --out results --json "results/$NAME.json"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with: { name: "results-${{ env.NAME }}", path: results }

  merge:
    needs: device
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with: { submodules: true }
      - run: python3 -m pip install ./third_party/op-conformance
      - uses: actions/download-artifact@v7
        with: { pattern: "results-*", path: results, merge-multiple: true }
      - run: >
          python3 -m conformance report results/*.json
          --html results/report.html --junit results/junit.xml --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with: { name: report, path: results }
