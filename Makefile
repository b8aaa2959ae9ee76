EXTENSION = idem
VERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(dir $(firstword $(MAKEFILE_LIST)))idem.control)

# In the order in which the install script declares them.
FEATURES = core expiry keys load ledger producers verify

MODULE_big = idem
OBJS = $(patsubst %.c,%.o,$(sort $(wildcard src/*.c src/*/*.c)))
PG_CPPFLAGS = -I$(srcdir)/src

DATA = $(wildcard src/upgrade/*.sql)
DATA_built := idem--$(VERSION).sql
DECLARATIONS = $(foreach feature,$(FEATURES),$(sort $(wildcard src/$(feature)/*.sql)))

REGRESS ?= $(sort $(basename $(notdir $(wildcard sql/*.sql))))
REGRESS_OPTS = --load-extension=idem
ISOLATION ?= $(sort $(basename $(notdir $(wildcard test/specs/*.spec))))
ISOLATION_OPTS = --inputdir=test --load-extension=idem
TAP_TESTS = 1
PROVE_TESTS ?= test/t/*.pl

PG_CONFIG ?= pg_config

# Each of these runs a script, whose head comment says how to use it.  The
# scripts install what they need and build in a scratch directory, so they must
# not need PGXS here.
TASKS = test bench format lint

ifneq ($(filter-out $(TASKS),$(or $(MAKECMDGOALS),all)),)
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

PG_PROVE_FLAGS += -I test/lib

$(OBJS): $(wildcard src/*.h src/*/*.h)

$(DATA_built): $(DECLARATIONS)
	cat $^ > $@ < /dev/null
endif

.PHONY: $(TASKS)

test:
	@test/run

bench:
	@test/bench/run $(BENCH)

format:
	@test/lint --fix $(FILES)

lint:
	@test/lint $(FILES)
