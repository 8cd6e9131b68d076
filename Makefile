# make sweep [DATASET=PACS] [PRESET=probe] [DATA_DIR=DIR] [OUT=DIR] [ARGS='seeds=[0,1] ...']
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

# A value reaches the shell as one word, whatever it holds.
quote = '$(subst ','\'',$(1))'
setting = $(if $(value $(2)),$(call quote,$(1)=$(value $(2))))
unexport DATASET PRESET DATA_DIR OUT

# make takes any NAME=VALUE, so a slip would quietly run the demo. Others may be for the environment.
given := $(foreach name,$(.VARIABLES),$(if $(filter command line,$(origin $(name))),$(name)))
known := DATASET PRESET DATA_DIR OUT ARGS PYTHON VENV
strays := $(filter-out $(known) PYTHON% SHIFTBED_% CUDA_% HF_% PIP_% %_THREADS,$(given))
advice := make takes $(known). Put a sweep's other settings in ARGS='KEY=VALUE ...'
ifneq ($(shell printf %s $(call quote,$(strays)) | LC_ALL=C tr -dc a-z),)
$(error Unknown variable $(strays): $(advice))
else ifneq ($(strays),)
$(warning $(strays) only sets the environment: $(advice))
endif

.PHONY: sweep status report tables test test-slow lint bench install

sweep: $(INSTALLED)
	@set -f; $(BIN)/python -m sweeps $(call setting,dataset,DATASET) $(call setting,preset,PRESET) \
		$(call setting,data_dir,DATA_DIR) $(call setting,out,OUT) $(ARGS)

status: $(INSTALLED)
	@$(BIN)/python -m sweeps.status $(if $(value OUT),$(call quote,$(value OUT))) $(ARGS)

report: $(INSTALLED)
	@$(BIN)/python -m selection.report $(if $(value OUT),$(call quote,$(value OUT))) $(ARGS)

tables: $(INSTALLED)
	@$(BIN)/python -m selection.tables results

test: $(INSTALLED)
	$(BIN)/python -m pytest -n 2 --dist worksteal -m 'not slow' $(ARGS)

test-slow: $(INSTALLED)
	$(BIN)/python -m pytest -m slow $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy algorithms benchmark selection sweeps
	$(BIN)/lint-imports --no-logo

bench: $(INSTALLED)
	@$(BIN)/python -m tests.bench $(if $(value DATA_DIR),--data-dir $(call quote,$(value DATA_DIR))) $(ARGS)

install: $(INSTALLED)

# To standard error, since standard output is for results.
$(INSTALLED): setup.cfg
	@echo "Installing into $(VENV); the first time takes a few minutes." >&2
	@test -x $(BIN)/python || $(PYTHON) -m venv $(VENV) >&2
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]' >&2
	@touch $@
