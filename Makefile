EXTENSION = pg_recurring
EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(EXTENSION).control)
SOURCES := $(sort $(wildcard sql/[0-9]*/*.sql))
DATA_built = build/$(EXTENSION)--$(EXTVERSION).sql

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

$(DATA_built): $(SOURCES) $(wildcard sql/[0-9]*) $(EXTENSION).control
	@mkdir -p build
	@sed 's/@VERSION@/$(EXTVERSION)/' $(SOURCES) > $@
