# `make help` lists the targets.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
BUILD ?= build
CFLAGS ?= -O2 -g
PYTHON ?= /usr/bin/python3
FUZZ_SECONDS ?= 600

SONAME := libplumber.so.0
WARNINGS := -Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes -Wmissing-prototypes \
	-Wformat=2 -Wvla -Wno-unused-parameter
LANGUAGE := -std=gnu11 -D_GNU_SOURCE -I. -Iinclude
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(WERROR) $(CPPFLAGS) $(CFLAGS) -pthread -MMD -MP
LIBS := -ldw -lelf -liberty -lzstd -llz4 -llzma -lbz2 -lz -ldl -pthread
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all

sources = $(sort $(shell find $(1) -name '*.c'))
objects = $(patsubst %.c,$(BUILD)/%.o,$(call sources,$(1)))
LIB_OBJECTS := $(call objects,attach heapwalk leakscan)
CLI_OBJECTS := $(call objects,cli)
UNIT_OBJECTS := $(call objects,tests/unit)

.PHONY: all help setup install uninstall clean demo test test-programs test-sanitized test-matrix \
	soak bench fuzz fuzzers lint format
.DELETE_ON_ERROR:

all: $(BUILD)/plumber $(BUILD)/libplumber.so ## build the command and the library

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16

setup: ## install the Debian or Ubuntu packages that are missing
	@packaging/install-dependencies $(or $(filter demo bench lint fuzz,$(MAKECMDGOALS)),test) \
		$(filter test,$(MAKECMDGOALS))

# In `make -j setup test`, nothing may be compiled before the packages are there.
AFTER_SETUP := $(filter setup,$(MAKECMDGOALS))

$(BUILD)/%.o: %.c | $(AFTER_SETUP)
	@mkdir -p $(@D)
	$(COMPILE) -fPIC -fvisibility=hidden -c $< -o $@

# The assembler embeds these, which the compiler's list of dependencies does not show.
$(BUILD)/cli/report/html/assets.o: $(wildcard cli/report/html/page/*)

$(BUILD)/plumber: $(CLI_OBJECTS) $(LIB_OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ -ljansson -lm $(LIBS) -o $@

$(BUILD)/$(SONAME): $(LIB_OBJECTS) packaging/libplumber.map
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(SONAME) \
		-Wl,--version-script=packaging/libplumber.map $(LIB_OBJECTS) $(LIBS) -o $@

$(BUILD)/libplumber.so: $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

install: all ## install under DESTDIR and PREFIX
	install -D $(BUILD)/plumber $(DESTDIR)$(PREFIX)/bin/plumber
	install -D -m 644 $(BUILD)/$(SONAME) $(DESTDIR)$(LIBDIR)/$(SONAME)
	ln -sf $(SONAME) $(DESTDIR)$(LIBDIR)/libplumber.so
	install -D -m 644 include/plumber/plumber.h $(DESTDIR)$(PREFIX)/include/plumber/plumber.h
	install -D -m 644 man/plumber.1 $(DESTDIR)$(PREFIX)/share/man/man1/plumber.1

uninstall: ## remove what install put there
	rm -f $(DESTDIR)$(PREFIX)/bin/plumber $(DESTDIR)$(LIBDIR)/$(SONAME) \
		$(DESTDIR)$(LIBDIR)/libplumber.so $(DESTDIR)$(PREFIX)/include/plumber/plumber.h \
		$(DESTDIR)$(PREFIX)/share/man/man1/plumber.1

clean: ## remove all that was built
	rm -rf $(BUILD)

# The tests compile their own targets, because each needs its own flags and libc.
RUN_TESTS = PLUMBER_BUILD=$(abspath $(BUILD)) $(PYTHON) -B

$(BUILD)/unit-tests: $(UNIT_OBJECTS) $(filter-out %/main.o,$(CLI_OBJECTS)) $(LIB_OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) $^ $$(pkg-config --libs check) -ljansson -lm $(LIBS) -o $@

test-programs: all $(BUILD)/unit-tests

demo: $(BUILD)/plumber ## start a small leaky service and scan it
	@CC='$(CC)' tests/demo/run $(BUILD)

test: test-programs ## run the unit and end-to-end tests; ONLY=PATTERN picks some
	$(RUN_TESTS) tests/run.py $(ONLY)

test-sanitized: ## the same, with plumber built under ASan and UBSan
	$(MAKE) test BUILD=$(BUILD)/sanitized CFLAGS='-O1 -g $(SANITIZERS)'

test-matrix: all ## fetch other glibc builds, and run the end-to-end tests on each
	$(RUN_TESTS) tests/matrix.py

soak: all ## the long runs of the tests that repeat
	$(RUN_TESTS) tests/run.py --soak $(ONLY)

bench: all ## measure plumber beside a bare read, gcore and LeakSanitizer
	$(RUN_TESTS) tests/bench/run.py

FUZZERS := $(patsubst tests/fuzz/%.c,$(BUILD)/fuzz-%,$(wildcard tests/fuzz/*.c))
fuzzers: $(FUZZERS)

$(BUILD)/fuzz-%: $(BUILD)/tests/fuzz/%.o $(LIB_OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -fsanitize=fuzzer $^ $(LIBS) -o $@

fuzz: all ## run each fuzzer for FUZZ_SECONDS
	$(MAKE) fuzzers BUILD=$(BUILD)/fuzz CC=clang \
		CFLAGS='-O1 -g $(SANITIZERS) -fsanitize=fuzzer-no-link'
	$(RUN_TESTS) tests/fuzz/run.py $(FUZZ_SECONDS)

ALL_C = $(shell find attach cli heapwalk include leakscan tests -name '*.[ch]' -o -name '*.cc')
SCRIPTS = $(shell grep -rlE '^.!/.*sh$$' .ci packaging tests)

lint: | $(AFTER_SETUP) ## check format, warnings and the manual
	clang-format --dry-run --Werror $(ALL_C)
	$(MAKE) test-programs BUILD=$(BUILD)/strict WERROR=-Werror
	printf '%s\n' $(filter %.c,$(ALL_C)) | \
		xargs -P "$$(nproc)" -I{} clang-tidy --quiet {} -- $(LANGUAGE) $(WARNINGS)
	printf '%s\n' $(filter %.cc,$(ALL_C)) | \
		xargs -I{} clang-tidy --quiet {} -- -std=gnu++17 -I. -Wall -Wextra
	shellcheck $(SCRIPTS)
	$(PYTHON) -m flake8 --max-line-length 100 tests
	mandoc -T lint -W warning man/*.[0-9]

format: ## reformat the C code
	clang-format -i $(ALL_C)

-include $(patsubst %.o,%.d,$(LIB_OBJECTS) $(CLI_OBJECTS) $(UNIT_OBJECTS))
