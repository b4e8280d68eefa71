# The newest supported Python that can make a .venv, since students write for new versions too.
PYTHON ?= $(shell for each in python3.14 python3.13 python3.12 python3.11; do \
	$$each -c 'import ensurepip' 2>/dev/null && echo $$each && exit; done; echo python3)
ASSIGNMENT ?= perceptron
SUBMISSIONS ?= solutions/$(value ASSIGNMENT)/sample_class
OUT ?= build/$(ASSIGNMENT)

# The Python that made this course does the work. On a machine without it, or after `make setup`,
# the course's own .venv does.
FIRST_PYTHON := @PYTHON@
ifeq ($(shell test ! -e .venv/.installed && $(FIRST_PYTHON) -P -c 'import grader.cli' 2>/dev/null && echo found),found)
GRADER := $(FIRST_PYTHON) -P -m grader
else
GRADER := .venv/bin/grader
grade verify release serve: setup
endif

.PHONY: grade verify release serve setup

# Paths reach the shell through the environment, so no character in them is special.
export GRADE_ASSIGNMENT := $(value ASSIGNMENT)
export GRADE_PATH := $(if $(filter file,$(origin SUBMISSIONS)),$(SUBMISSIONS),$(value SUBMISSIONS))
export GRADE_OUT := $(if $(filter file,$(origin OUT)),$(OUT),$(value OUT))
unexport ASSIGNMENT SUBMISSIONS OUT
.DEFAULT_GOAL := grade

grade:
	@$(GRADER) grade "$$GRADE_ASSIGNMENT" "$$GRADE_PATH" --out "$$GRADE_OUT" $(OPTIONS)

verify:
	@$(GRADER) verify "$$GRADE_ASSIGNMENT"

release:
	@$(GRADER) release "$$GRADE_ASSIGNMENT" --out "build/release/$$GRADE_ASSIGNMENT"

serve:
	@$(GRADER) serve $(OPTIONS)

setup: .venv/.installed

.venv/.installed: requirements.txt
	@echo "Setting up .venv (once)..."
	@test -e .venv/bin/python || $(PYTHON) -m venv .venv
	@.venv/bin/python -m pip install --quiet -r requirements.txt
	@touch $@
