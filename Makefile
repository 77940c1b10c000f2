# Each target sets up what it needs in .venv. With INSTALLED=1 it uses $(PYTHON) as it is.
PYTHON ?= python3
# NVIDIA's own packages, which tests/test_names.py reads.
LEAN := build/lean-10.16.1.11 build/lean-11.4.0.106
FULL := $(addprefix build/bindings-,8.6.1 10.0.1 10.3.0 10.16.1.11 11.4.0.106)

ifdef INSTALLED
RUN := $(PYTHON)
else
RUN := .venv/bin/python
demo: .venv/demo
test: .venv/dev $(LEAN) $(FULL) build/triton
lint wheel: .venv/dev
bench: .venv/bench $(if $(filter triton,$(or $(SECTIONS),triton)),build/pytriton)
endif

.PHONY: demo test lint bench wheel bindings

demo:
	$(RUN) -m demo

test:
	$(RUN) -m pytest -n auto --maxprocesses 8 --dist worksteal
	@$(RUN) -c "import torch" 2>/dev/null || echo "Skipped tests/worker/test_torch.py: no PyTorch."

lint:
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy
	$(RUN) -c "from importlinter.cli import lint_imports_command as lint; lint()"

bench:
	$(RUN) -m benchmarks $(SECTIONS)

wheel:
	rm -rf dist
	$(RUN) -m pip wheel -q --no-deps -w dist .

bindings: $(LEAN) $(FULL)

.venv/demo: pyproject.toml
	$(PYTHON) -m venv .venv
	$(RUN) -m pip install -q -e ".[rtx,onnxruntime]"
	touch $@

# cuda-bindings is held to the release that has been tested on a GPU.
.venv/dev: .venv/demo
	$(RUN) -m pip install -q -e ".[dev]" cuda-bindings==13.3.1
	touch $@

.venv/bench: .venv/dev
	$(RUN) -m pip install -q -e ".[cupti]" polygraphy mlcommons-loadgen
	touch $@

# Only for the protobuf schema of config.pbtxt.
build/triton: | .venv/demo
	rm -rf build/part-triton
	$(RUN) -m pip install -q --no-deps --target build/part-triton tritonclient==2.75.0
	mv build/part-triton $@

# A real Triton server, whose Python backend needs NumPy 1.
build/pytriton: | .venv/demo
	rm -rf build/part-pytriton
	$(RUN) -m pip install -q --no-deps --target build/part-pytriton nvidia-pytriton==0.7.0 numpy==1.26.4
	mv build/part-pytriton $@

build/lean-%: | .venv/demo
	rm -rf build/lean.part
	$(RUN) -m pip install -q --target build/lean.part tensorrt-lean-cu13==$*
	mv build/lean.part $@

build/bindings-%: | .venv/demo
	rm -rf build/part-$*
	$(RUN) -m tests.bindings build/part-$* tensorrt$(if $(filter 8.%,$*),,-cu12)-bindings==$*
	mv build/part-$* $@
