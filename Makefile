# `make help` lists the targets.

ifneq ($(filter 3.% 4.0 4.1,$(MAKE_VERSION)),)
$(error GNU make $(MAKE_VERSION) is too old; install 4.2 or later)
endif

BUILD ?= build
CFLAGS ?= -O2 -g
PYTHON ?= /usr/bin/python3
# The web page's Markdown parser, which is compiled into the daemon.
MARKED ?= /usr/share/javascript/marked/marked.min.js

MAKEFLAGS += --no-print-directory
ifeq ($(MAKELEVEL)$(filter -j%,$(MAKEFLAGS)),0)
MAKEFLAGS += -j$(shell nproc)
endif

# msgpack-c changed its pkg-config name in version 6.
MSGPACK = $(shell pkg-config --exists msgpack-c 2>/dev/null && echo msgpack-c || echo msgpack)
COMMON_PACKAGES = libzmq $(MSGPACK) libcjson libuv libsodium inih
CLIENT_PACKAGES = libcurl libcrypto libutf8proc libmagic libedit
DAEMON_PACKAGES = sqlite3 libsystemd libmicrohttpd libpng libarchive libutf8proc
WORKER_PACKAGES = openblas libpcre2-8 libutf8proc libpng libjpeg libwebpdemux libwebpmux libwebp libexif libxxhash \
	lcms2 zlib icu-uc
READER_PACKAGES = libavformat libavcodec libavutil libswscale libavif libheif libtiff-4 soxr \
	libzip libxml-2.0 libcmark-gfm icu-uc libpcre2-8 libutf8proc
WRITER_PACKAGES = pangocairo
PACKAGES = $(COMMON_PACKAGES) $(CLIENT_PACKAGES) $(DAEMON_PACKAGES) $(WORKER_PACKAGES) $(READER_PACKAGES) \
	$(WRITER_PACKAGES)
PACKAGE_CFLAGS := $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES) 2>/dev/null))
COMMON_LIBS = -Wl,--as-needed $(shell pkg-config --libs $(COMMON_PACKAGES)) -lm -pthread
CLIENT_LIBS = $(COMMON_LIBS) $(shell pkg-config --libs $(CLIENT_PACKAGES)) -lcsv
DAEMON_LIBS = $(COMMON_LIBS) $(shell pkg-config --libs $(DAEMON_PACKAGES))
# A backend's module calls the worker's functions.
WORKER_LIBS = -rdynamic $(COMMON_LIBS) $(shell pkg-config --libs $(WORKER_PACKAGES)) -lsonic
READER_LIBS = $(COMMON_LIBS) $(shell pkg-config --libs $(READER_PACKAGES)) -lgif
WRITER_LIBS = $(COMMON_LIBS) $(shell pkg-config --libs $(WORKER_PACKAGES) $(WRITER_PACKAGES) libarchive \
	libavformat libavcodec libavutil)

# The compiler may not fuse multiplications and additions on its own: a seed names one result.
LANGUAGE = -std=c11 -D_GNU_SOURCE -I. $(PACKAGE_CFLAGS) -ffp-contract=off -fno-math-errno
# A new compiler's new warning must not stop a user's build, so warnings are errors only with WERROR=1, as in CI.
IS_STRICT = $(filter 1,$(WERROR))
WARNINGS = -Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes $(if $(IS_STRICT),-Werror)
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) $(SANITIZE) $(ISA) -MMD -MP
LINK = $(CC) $(CFLAGS) $(SANITIZE) $(LDFLAGS) -o $@ $^

MACHINE := $(shell $(CC) -dumpmachine 2>/dev/null)
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

# Each backend brings its own rules. It lists in BUILT_APART the sources that the worker must not link, and in
# IN_EVERY_PROGRAM those that the daemon and the client need too.
.DEFAULT_GOAL = all
include $(wildcard workers/kernels/*/*.mk)

sources = $(filter-out $(BUILT_APART) $(IN_EVERY_PROGRAM) tests/gpu/%,$(sort $(shell find $(1) -name '*.c')))
PROTO := $(call objects,$(call sources,proto) $(IN_EVERY_PROGRAM))
WORKER_MAIN := $(call objects,workers/runtime/main.c)
MEDIA_OBJECTS = $(addprefix $(BUILD)/obj/workers/formats/,readers/% writers/%)
WORKERS := $(filter-out $(WORKER_MAIN) $(MEDIA_OBJECTS),$(call objects,$(call sources,workers))) $(PREBUILT)
PROGRAMS = $(addprefix $(BUILD)/bin/,latent latentd latent-worker)
READERS = $(addprefix $(BUILD)/lib/latentd/read-,avif bmp book gif heif record sound tiff)
WRITERS = $(addprefix $(BUILD)/lib/latentd/write-,grid npz sound)
MEDIA_PROGRAMS = $(READERS) $(WRITERS)
STARTER = share/latentd/starter

.PHONY: all demo help clean libraries
.SECONDARY:
.DELETE_ON_ERROR:

all: $(PROGRAMS) $(MEDIA_PROGRAMS) $(BUILD)/$(STARTER) ## build latent, latentd and latent-worker in build/bin

help: ## show this list
	@grep -h '^[a-z-]*:.*## ' $(MAKEFILE_LIST) | sed 's/:.*## /\t/' | expand -t 16

libraries:
	@MARKED='$(MARKED)' deploy/check-requirements '$(PACKAGES)' $(CC) $(CPPFLAGS) $(CFLAGS)

.PHONY: deps
deps: ## install the Debian or Ubuntu packages that building needs
	@deploy/install-packages build

$(BUILD)/obj/%.o: %.c Makefile | libraries
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(COMPILE) -c -o $@ $<

$(call objects,daemon/http/web/assets.c): $(shell find daemon/http/web/page -type f) docs/openapi.json $(wildcard $(MARKED))
$(call objects,daemon/http/web/assets.c) tidy/daemon/http/web/assets.c: LANGUAGE += -DMARKED='"$(MARKED)"'

$(BUILD)/bin/latent: $(call objects,$(call sources,client)) $(PROTO)
$(BUILD)/bin/latentd: $(call objects,$(call sources,daemon)) $(PROTO)
$(BUILD)/bin/latent-worker: $(WORKER_MAIN) $(WORKERS) $(PROTO)
$(PROGRAMS):
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(LINK) $(if $(filter %-worker,$@),$(WORKER_LIBS),$(if $(filter %/latentd,$@),$(DAEMON_LIBS),$(CLIENT_LIBS)))

# The programs look for the starter model from their own folder, installed or not.
%/$(STARTER): $(wildcard deploy/starter/model/*)
	@install -D -m 644 -t $@ $^
	@touch $@

demo: ## draw a picture with the starter model and describe it, installing missing packages first
	@deploy/install-packages build
	@$(MAKE) all
	$(BUILD)/bin/latent imagine "a blue square left of a green triangle on white" -m starter --seed 1 -o $(BUILD)/demo.png
	$(BUILD)/bin/latent ask "Describe the picture." --image $(BUILD)/demo.png -m starter --quiet
	@[ -t 1 ] || echo

clean: ## remove the build folder
	rm -rf $(BUILD)

include workers/formats/readers/readers.mk workers/formats/writers/writers.mk
include deploy/deploy.mk tests/tests.mk tests/arm/arm.mk tests/intel/intel.mk tests/fuzz/fuzz.mk tests/gpu/gpu.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
