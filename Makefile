PYTHON ?= python3
# The default index has only torch's CUDA build for Linux, which is several GB larger. Empty leaves this out.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: setup demo test test-faults test-long test-compose test-kube lint stubs baseline \
	bench bench-detection bench-defense

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) deploy/check_system.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-deps $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX)) $$(grep ^torch== constraints.txt)
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/fedra demo

test: setup
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadfile

test-faults test-compose test-kube: test-%: setup
	$(BIN)/pytest --quiet -m $* --timeout 3600

# The property tests with 10,000 cases each.
test-long: setup
	$(BIN)/pytest --quiet --numprocesses 2 -m hypothesis --hypothesis-profile long --timeout 3600

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint proto

# OUT lets a test generate the stubs elsewhere, to see whether the committed ones are stale.
OUT ?= services
stubs:
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m grpc_tools.protoc --proto_path=proto \
		--python_out=$(OUT) --grpc_python_out=$(OUT) --mypy_out=quiet:$(OUT) \
		--mypy_grpc_out=quiet,only_sync:$(OUT) proto/fedra/v1/*.proto

# CORPUS takes about 10 GB of harmless programs. It needs pip, npm, apt-get and micromamba.
baseline: setup
	$(BIN)/python -m baseline.collect $(CORPUS)
	$(BIN)/fedra baseline build $(CORPUS) --replace --out services/fedra/learning/clean.baseline
	$(BIN)/python -m baseline.stubs $(CORPUS)

bench: setup
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,bench]'
	$(BIN)/python -m benchmarks.speed --clean $(CLEAN)

bench-detection: setup
	$(BIN)/python -m benchmarks.detection --data $(DATA)

bench-defense: setup
	$(BIN)/python -m benchmarks.defense --data $(DATA)
