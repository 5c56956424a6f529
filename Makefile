VENV_BIN := .venv/bin
CHECK_VERSION := -c 'import sys; sys.exit(not sys.version_info[:2] == (3, 14))' 2>/dev/null
PYTHON_CANDIDATES := $(VENV_BIN)/python python3.14 python3
PYTHON ?= $(shell for python in $(PYTHON_CANDIDATES); do $$python $(CHECK_VERSION) && echo $$python && break; done)
PIP_INSTALL := $(VENV_BIN)/pip install --quiet --constraint constraints.txt

.PHONY: serve train test pytest unit lint bench FORCE

serve: .venv/serve.done
	$(VENV_BIN)/fivesight serve

# Installs the dependencies of fivesight-train.
train: .venv/train.done

test: lint pytest

# The tests start hundreds of processes and saturate every core, so precompile the bytecode and use one thread each.
# The slowest files go first, so that no worker starts one when the others are nearly done.
pytest: .venv/test.done
	$(VENV_BIN)/python -m compileall -q app training benchmarks
	OMP_NUM_THREADS=1 $(VENV_BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder \
		tests/slow tests/integration tests/unit

# Runs only the tests that need no server, browser, subprocess, data set or torch.
unit: .venv/test.done
	$(VENV_BIN)/pytest tests/unit

lint: .venv/test.done node_modules/.package-lock.json
	$(VENV_BIN)/ruff check
	$(VENV_BIN)/ruff format --check
	$(VENV_BIN)/mypy
	$(VENV_BIN)/lint-imports
	npm run --silent lint

bench: .venv/test.done
	$(VENV_BIN)/python -m benchmarks.speed

# Recreates the virtual environment if its interpreter is missing, unsupported or different from $(PYTHON).
.venv/pyvenv.cfg: FORCE
	@$(or $(PYTHON),false) $(CHECK_VERSION) || { echo "Fivesight needs Python 3.14. Specify the interpreter: make PYTHON=/path/to/python" >&2; exit 1; }
	@[ "$$($(VENV_BIN)/python -VV 2>/dev/null)" = "$$($(PYTHON) -VV)" ] || $(PYTHON) -m venv --clear .venv
	@[ -x $(VENV_BIN)/pip ] || { $(VENV_BIN)/python -m ensurepip --default-pip && touch $@; }

# Each *.done file is a stamp: the packages are reinstalled when a prerequisite is newer.
.venv/serve.done: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(PIP_INSTALL) --editable .
	touch $@

.venv/train.done: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(PIP_INSTALL) --editable ".[train]"
	touch $@ .venv/serve.done

# CompreFace's client needs an older urllib3, and the client generator an older httpx, so each has its own directory.
.venv/test.done: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(PIP_INSTALL) --editable ".[train,webgpu,test]"
	$(VENV_BIN)/pip install --quiet --upgrade --no-warn-conflicts --target .venv/compreface-sdk compreface-sdk==0.6.0 "urllib3<2"
	$(VENV_BIN)/pip install --quiet --upgrade --no-warn-conflicts --target .venv/openapi-client openapi-python-client==0.29.1
	touch $@ .venv/serve.done .venv/train.done

# Biome and TypeScript, for the JavaScript in app/web. `npm ci` writes this file, and fails unless Node.js is 26 or later.
node_modules/.package-lock.json: package.json package-lock.json
	npm ci --no-audit --no-fund
