# The fuzzers. The Makefile includes this.

FUZZERS = $(patsubst tests/fuzz/%.c,$(BUILD)/bin/%,$(wildcard tests/fuzz/fuzz_*.c))
WITH_COORDINATOR = $(addprefix $(BUILD)/bin/fuzz_,http node request)

.PHONY: fuzz fuzzers

# The coordinator finds its worker, which only describes models here, beside the fuzzer.
fuzz: ## fuzz each parser for a minute, under ASan and UBSan; FUZZ=--help lists options
	@deploy/install-packages build test fuzz
	@$(MAKE) all
	@$(MAKE) sanitized-programs
	@$(MAKE) fuzzers BUILD=$(BUILD)/fuzz CC=clang SANITIZE='$(SANITIZERS) -fsanitize=fuzzer-no-link' CFLAGS='-O1 -g1' \
		WARNINGS= OWN_SETS= PREBUILT='$(call objects,$(OWN_SETS))' NVCC=
	@install $(BUILD)/bin/latent-worker $(BUILD)/fuzz/bin
	@install -D -t $(BUILD)/fuzz/lib/latentd $(READERS:$(BUILD)/%=$(BUILD)/sanitized/%)
	@LATENT_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests $(PYTHON) -Bu -m fuzz $(FUZZ)

fuzzers: $(FUZZERS) $(BUILD)/$(STARTER)

$(BUILD)/bin/fuzz_adapter: LDFLAGS += -Wl,--wrap=file_version_settle
$(addprefix $(BUILD)/bin/fuzz_,batch client hub): $(call objects,$(filter-out %/main.c,$(call sources,client)))
$(BUILD)/bin/fuzz_book: $(call objects,$(BOOK_SOURCES))
$(BUILD)/bin/fuzz_hub: LDFLAGS += -Wl,--wrap=hub_get_json
$(BUILD)/bin/fuzz_picture: $(call objects,tests/fuzz/parts/readers.c $(READER_FOLDER)/picture_main.c)
$(BUILD)/bin/fuzz_picture: $(patsubst %,$(BUILD)/obj/tests/fuzz/%_main.o,avif bmp gif heif tiff)
$(BUILD)/bin/fuzz_picture: LDFLAGS += -Wl,--wrap=reader_run
$(BUILD)/bin/fuzz_sound: $(call objects,$(wildcard $(READER_FOLDER)/sound_*.c))
$(WITH_COORDINATOR): $(call objects,tests/fuzz/parts/coordinator.c $(filter-out %/main.c,$(call sources,daemon)))
$(filter-out $(WITH_COORDINATOR),$(FUZZERS)): $(WORKERS)
$(FUZZERS): $(BUILD)/bin/%: $(call objects,tests/fuzz/%.c tests/fuzz/support.c tests/fuzz/parts/mutator.c) $(PROTO)
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(LINK) -fsanitize=fuzzer $(DAEMON_LIBS) $(WORKER_LIBS) $(CLIENT_LIBS) $(READER_LIBS)

$(BUILD)/obj/tests/fuzz/%_main.o: $(READER_FOLDER)/read_%.c Makefile
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(COMPILE) -Dmain=$*_main -c -o $@ $<
