PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test

demo: .venv/installed
	$(BIN)/fsp demo

# tests/demo is the longest file, and keeping the order starts it first.
test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e .
	touch $@

.venv/installed-dev: .venv/installed tools/install_learn2learn.py
	$(BIN)/pip install -e ".[dev,heic,learn2learn,onnx,open-clip]"
	$(BIN)/python tools/install_learn2learn.py
	touch $@
