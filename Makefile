PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint soak benchmark

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

# Count the lines of every source file in Python's standard library, one task for each.
demo: .venv/ready
	find "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')/" \
		-name site-packages -prune -o -name '*.py' -print0 \
		| $(BIN)/swath map -0 --name demo 'wc -l {}' | sort -n | tail -n 5
	$(BIN)/swath status demo

# More workers than cores, since most tests wait for a scheduler. The tests of one
# testbed are a group that runs in turn, and xdist hands out the groups before all other tests.
test: .venv/ready
	$(BIN)/pytest -n 6 --dist loadgroup $(ARGS)

# Needs root and `testbed/cluster up`. ARGS are the seeds.
soak: .venv/ready
	$(BIN)/python -m tests.soak $(ARGS)

lint: .venv/ready
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The peers have an environment of their own.
.peers/ready: benchmarks/peers.txt
	$(PYTHON) -m venv .peers
	.peers/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

benchmark: .venv/ready .peers/ready
	$(BIN)/python -m benchmarks $(ARGS)
