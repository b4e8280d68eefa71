# The newest supported Python that can make a .venv, since students write for new versions too.
PYTHON ?= $(shell for each in python3.14 python3.13 python3.12 python3.11; do \
	$$each -c 'import ensurepip' 2>/dev/null && echo $$each && exit; done; echo python3)
ASSIGNMENT ?= perceptron
SUBMISSIONS ?= solutions/$(value ASSIGNMENT)/sample_class
OUT ?= build/$(ASSIGNMENT)
BIN := .venv/bin

.PHONY: grade setup dev test lint serve bench clean

# Paths reach the shell through the environment, so no character in them is special.
grade: export GRADE_ASSIGNMENT := $(value ASSIGNMENT)
grade: export GRADE_PATH := $(if $(filter file,$(origin SUBMISSIONS)),$(SUBMISSIONS),$(value SUBMISSIONS))
grade: export GRADE_OUT := $(if $(filter file,$(origin OUT)),$(OUT),$(value OUT))
grade: setup
	@$(BIN)/grader grade "$$GRADE_ASSIGNMENT" "$$GRADE_PATH" --out "$$GRADE_OUT" $(OPTIONS)

serve: setup
	@$(BIN)/grader serve $(OPTIONS)

test: dev
	@.ci/browser
	@.ci/nginx
	$(BIN)/pytest -n 2 --dist loadfile

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: dev
	$(BIN)/python -m benchmarks $(OPTIONS)

setup: .venv/.installed
dev: .venv/.installed-dev

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Grader needs Python 3.11 or later: make PYTHON=python3.11")'
	@echo "Setting up .venv (once)..."
	@test -e $(BIN)/python || $(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet -c constraints.txt -e '.[service,cluster]'
	@$(BIN)/python -m compileall -q grader
	@touch $@

.venv/.installed-dev: .venv/.installed
	@$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	@touch $@

clean:
	rm -rf build dist
