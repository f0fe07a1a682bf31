EXTENSION = pg_recurring
EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(EXTENSION).control)
SOURCES := $(sort $(wildcard sql/[0-9]*/*.sql))
# The last release is the one that names a folder of steps.
RELEASE := $(notdir $(filter-out %.sql,$(wildcard sql/upgrade/[0-9]*)))
UPGRADE := $(sort $(wildcard sql/upgrade/*.sql))
FRESH_SQL = build/$(EXTENSION)--$(EXTVERSION).sql
UPGRADE_SQL = build/$(EXTENSION)--$(RELEASE)--$(EXTVERSION).sql
DATA_built = $(FRESH_SQL) $(UPGRADE_SQL)
DATA = $(wildcard sql/releases/*.sql)

PG_CONFIG ?= pg_config
export PG_CONFIG
PGXS := $(wildcard $(shell $(PG_CONFIG) --pgxs 2>/dev/null))

# The targets further down install PostgreSQL if need be, so they must work without it.
ifdef PGXS
include $(PGXS)
else
all install uninstall:
	@echo "$(PG_CONFIG) or its PGXS was not found. Install PostgreSQL's development files, or set PG_CONFIG." >&2; false
endif

# Renamed into place, because test servers that start together each build it. The folders change when a file is removed.
$(FRESH_SQL): $(SOURCES) $(wildcard sql/[0-9]*) sql $(EXTENSION).control
	@mkdir -p build
	@sed 's/@VERSION@/$(EXTVERSION)/' $(SOURCES) > $@.$$$$ && mv $@.$$$$ $@

# sql/upgrade/90_run.sql says what is included. The C locale puts the files in order.
$(UPGRADE_SQL): $(FRESH_SQL) $(shell find sql/upgrade sql/releases)
	@export LC_ALL=C; sed 's/@RELEASE@/$(RELEASE)/' $(UPGRADE) | while IFS= read -r line; do case $$line in \
		@INCLUDE*) echo "$$line" | { read -r _ files word; grep -ahsF -e "$$word" $$files; } ;; \
		*) printf '%s\n' "$$line" ;; \
	esac; done | sed 's/@VERSION@/$(EXTVERSION)/' > $@.$$$$ && mv $@.$$$$ $@

PY = .venv/bin/python
export PATH := $(CURDIR)/.venv/bin:$(PATH):/usr/sbin

.PHONY: demo test test-sql test-matrix soak lint bench

demo:
	@tools/setup.sh demo
	@$(PY) -m tools.demo

# The tests mostly wait for schedules and leases, so four processes suit two cores too.
test:
	@tools/setup.sh test
	$(PY) -m tools.pgtap
	$(PY) -m pytest --numprocesses=4 --dist=loadfile $(ARGS)

test-sql:
	@tools/setup.sh sql
	$(PY) -m tools.pgtap $(ARGS)

test-matrix:
	@tools/setup.sh test
	$(PY) -m tools.matrix $(VERSIONS:%=--postgres=%) -- \
		--numprocesses=4 --dist=loadfile $(ARGS)

soak:
	@tools/setup.sh sql
	SOAK_FAULTS=1000 $(PY) -m pytest tests/python/faults/test_soak.py $(ARGS)

lint:
	@tools/setup.sh sql
	$(PY) -m ruff check
	$(PY) -m ruff format --check
	$(PY) -m mypy --strict python
	.venv/bin/lint-imports
	$(PY) -m tools.check_sql

bench:
	@tools/setup.sh bench
	$(PY) -m tests.bench $(ARGS)
