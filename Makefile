BIN := .venv/bin
SUDO := $(shell [ "$$(id -u)" = 0 ] || echo sudo)
APT = $(SUDO) sh -c 'apt-get update -qq && apt-get install -y -qq --no-install-recommends "$$@"' apt
# Tests run in two processes, whose threads must not outnumber the cores.
HALF := $(shell echo $$(( ($$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN) + 1) / 2 )))
# What Open3D loads when it is imported.
LIBRARIES := libusb-1.0-0 libgl1 libegl1 libgomp1 libidn2-0

# Modules are compiled as they are first used. Unless that is kept, every process compiles torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: chromium models setup demo dashboard test lint

setup: .venv/installed
	@$(BIN)/python -c "import open3d" 2>/dev/null \
		|| $(APT) $(LIBRARIES) \
		|| echo "Could not install $(LIBRARIES). Only Open3D needs them."

# An environment of another Python version is replaced.
.venv/installed: pyproject.toml requirements.txt .python-version
	@$(BIN)/python -m pip --version 2>/dev/null | grep -qF "(python $$(cat .python-version))" \
		|| { python=$$(.ci/find-python) && "$$python" -m venv --clear .venv; }
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/python benchmarks/demo.py

dashboard: setup
	$(BIN)/python -m dashboard

chromium:
	@{ command -v chromium || command -v chromium-browser || command -v google-chrome; } >/dev/null || $(APT) chromium || true

models: setup
	$(BIN)/python tests/fetch_models.py

test: setup chromium models
	@$(BIN)/python tests/browser.py || $(BIN)/playwright install chromium
	OMP_NUM_THREADS=$(HALF) NUMBA_NUM_THREADS=$(HALF) OPENBLAS_NUM_THREADS=$(HALF) $(BIN)/python -m pytest -n 2 --dist loadgroup --no-loadscope-reorder

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
