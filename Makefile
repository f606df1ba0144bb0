# A thin front for the CMake presets. Each target installs what it needs and is missing.

.PHONY: build install deb wheels test-wheels demo test differential lint format sanitize fuzz freeze bench report soak clean help
.NOTPARALLEL:

PREFIX = /usr/local
PRESET = dev
folder = $(if $(filter dev,$(PRESET)),build,build/$(PRESET))
installed = hasheryd hashery hashery-bench hashery_client hashery_engine hashery_native

# The path reaches the script as it was typed, whatever characters it holds.
unexport SCAN
demo: export DEMO_SCAN := $(value SCAN)

build: ## Build the programs into build/bin, and install the Python client in .venv
	@scripts/build.sh dev
	@scripts/setup_python.sh

install: export INSTALL_PREFIX := $(PREFIX)
install: ## Install the programs and the C++ libraries under PREFIX, by default /usr/local
	@scripts/build.sh $(PRESET) $(installed)
	@cmake --install $(folder) --prefix "$$INSTALL_PREFIX"

deb: ## Make a Debian package in build; PRESET=release makes one for every GPU
	$(if $(filter current,$(GRPC)),$(error A Debian package needs the system's gRPC, not GRPC=current))
	@scripts/build.sh $(PRESET) $(installed)
	@cpack --config $(folder)/CPackConfig.cmake -B $(folder)

wheels test-wheels: PRESET = wheel
wheels: ## Make the wheels hashery and hashery-server in build/wheels, for every GPU
	@scripts/wheels.sh $(PRESET)

test-wheels: wheels ## Make the wheels, install them in new environments, and test them there
	@scripts/setup_python.sh test torch
	@.venv/bin/python -m pytest --quiet tests/wheels

demo: ## Train, serve, voxelize and map on a server; SCAN=FILE uses your own point cloud
	@scripts/demo.sh "$$DEMO_SCAN"

test: ## Build, and run every test
	@scripts/test.sh

differential: ## Compare voxelize with the real Open3D and spconv; installs 5 GB under build
	@scripts/build.sh dev hasheryd
	@scripts/differential.sh

lint: ## Run the formatters, linters and type checker; FILES="..." checks only those
	@scripts/lint.sh $(FILES)

format: ## Rewrite the sources in the project's format
	@scripts/lint.sh --fix $(FILES)

sanitize: ## Run the engine's tests under ASan, UBSan and TSan
	@scripts/sanitize.sh

fuzz: ## Fuzz requests and file readers; TARGETS="..." picks some, FUZZ_SECONDS=N sets the time for each
	@scripts/fuzz.sh $(TARGETS)

freeze: ## Add what is new in the public interfaces to tests/frozen
	@scripts/build.sh dev hasheryd hashery
	@scripts/setup_python.sh test torch
	@PYTHONPATH=tests/e2e/support .venv/bin/python tests/e2e/project/frozen.py

bench: ## Run hashery-bench; ARGS="..." passes flags
	@scripts/build.sh dev hasheryd hashery hashery-bench >&2
	@build/bin/hashery-bench $(ARGS)

report: ## Run the whole benchmark with its peers, into build/report; ARGS="..." passes flags
	@scripts/report.sh $(ARGS)

soak: ## Check a server's answers through churn and kills; ARGS="--seconds 600 --seed 1"
	@scripts/build.sh dev hasheryd hashery hashery_native
	@scripts/setup_python.sh test
	@.venv/bin/python tests/soak $(ARGS)

clean: ## Remove everything built, and .venv
	rm -rf build .venv client/python/hashery/protocol.binpb .mypy_cache .pytest_cache .ruff_cache

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile
