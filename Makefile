# test, demo, bench and soak need Debian and root. Each first runs tests/cluster/install, which says
# what it installs. docs/testing.md has the details.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.PHONY: test lint demo bench soak install-tools
.NOTPARALLEL:

export TEST_TOOLS := $(shell source tests/cluster/common.sh && echo "$$TEST_TOOLS")
export PATH := $(shell source tests/cluster/common.sh && echo "$$PATH")

# Most tests spend their time waiting for a pod or an expiry, so more run at once than there are cores.
THREADS ?= 6
# Narrows `make test`, as in ONLY='--test proxy exec'.
ONLY ?=
PREPARE = $(wildcard $(if $(filter --test,$(ONLY)),$(ONLY:%=tests/%/prepare),tests/*/prepare))

SHELL_SCRIPTS = $(shell git grep -lE '^(\#!.*[/ ](ba)?sh$$|\# shellcheck shell=)' -- ':!*.rs' ':!*.md' ':!*.yaml')
TYPED_PYTHON = $(shell git ls-files '*.py' ':!tests') tests/cluster/issuer.py

# The cluster has no route out, so whatever downloads or compiles comes first.
# The soak restarts the API server, so it runs last, on a cluster of its own.
test: install-tools
	cargo test --locked --no-run $(ONLY)
	for prepare in $(PREPARE); do "$$prepare"; done
	tests/cluster/cluster with --old \
	  cargo test --frozen --no-fail-fast $(ONLY) -- --include-ignored --skip soak_ --test-threads $(THREADS)
	$(if $(ONLY),,tests/soak/run short)

lint: install-tools
	cargo fmt --check
	rustfmt --check --edition 2024 tests/fuzz/targets/*.rs
	shellcheck -x $(SHELL_SCRIPTS)
	ruff format --check
	ruff check
	mypy --strict $(TYPED_PYTHON)
	$(if $(wildcard .github/workflows),actionlint)
	cargo deny --locked check licenses bans sources
	cargo clippy --locked --all-targets -- -D warnings

demo: install-tools
	tests/demo

bench: install-tools
	benches/run

soak: install-tools
	tests/soak/run

install-tools:
	@tests/cluster/install
