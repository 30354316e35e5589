PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet
QUICK_TESTS := $(addprefix tests/,cases declaration judge session spec test_api.py)

.PHONY: run test test-quick lint check-cuda bench bench-faults bench-real bench-vary

run: .venv/.run
	$(BIN)/conformance run speculate_update_v3

test: .venv/.test
	$(BIN)/python -m pytest -n 2 --dist worksteal

test-quick: .venv/.quick
	$(BIN)/python -m pytest -n 2 -m 'not framework and not slow' $(QUICK_TESTS)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# NVIDIA's own compiler checks that our CUDA sources are real CUDA.
check-cuda: .venv/.run
	$(INSTALL) --upgrade --target .venv/nvcc 'cuda-toolkit[nvcc,cccl,cudart,crt,nvvm]==13.0.*'
	$(BIN)/python .ci/check_cuda.py .venv/nvcc/nvidia/cu13/bin/nvcc

bench: .venv/.test
	$(BIN)/python benchmarks/speed.py

bench-faults: .venv/.test
	$(BIN)/python benchmarks/score.py --ops catalogue --seeds 5
	$(BIN)/python benchmarks/score.py --way plain

bench-real: .venv/.test
	$(INSTALL) -c constraints.txt onnxruntime transformers expecttest
	$(BIN)/python benchmarks/captures.py
	$(BIN)/python benchmarks/real_kernels.py

bench-vary: .venv/.test
	$(BIN)/python benchmarks/score.py --way example
	$(BIN)/python benchmarks/score.py --way vary

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -c constraints.txt -e '.[paddle,pocl]'
	$(BIN)/python -m compileall -q conformance ops
	touch $@

.venv/.quick: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -c constraints.txt -e . hypothesis pytest-xdist
	touch $@

# The tests also generate inputs under NumPy 1.26, which has no wheels for Python 3.13 and later.
.venv/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -c constraints.txt -e '.[paddle,torch,pocl,onnx,dev]'
	$(INSTALL) --no-deps --no-compile -c constraints.txt 'triton; sys_platform == "linux" and python_version >= "3.11"'
	$(INSTALL) --upgrade --target .venv/numpy-1.26 'numpy==1.26.4; python_version < "3.13"'
	$(BIN)/python -m compileall -q conformance ops
	touch $@ .venv/.run .venv/.quick
