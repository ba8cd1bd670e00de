# Tests, benchmarks and linters. The Makefile includes this.

UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/test_*.c))
EMULATED_SET = $(BUILD)/obj/emulated_avx512bf16.o
SANITIZERS = -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
LINT_TOOLS = $(BUILD)/lint-tools
C_FILES = $(shell find client daemon proto tests workers -name '*.[ch]')

.PHONY: test test-programs bench lint format tidy

test: ## run every test, installing missing packages first
	@deploy/install-packages build test
	@$(MAKE) test-programs
	@$(MAKE) test-programs BUILD=$(BUILD)/sanitized SANITIZE='$(SANITIZERS)' CFLAGS='-O1 -g1'
	@LATENT_BUILD=$(abspath $(BUILD)) $(PYTHON) -B -m pytest -c tests/pytest.ini tests $(TESTS)

test-programs: $(PROGRAMS) $(UNIT_TESTS)

# The AVX-512 kernels again, on SIMDe, so that every machine tests them.
$(EMULATED_SET): workers/kernels/cpu/set_avx512bf16.c tests/unit/emulated/immintrin.h Makefile | libraries
	@mkdir -p $(@D)
	@echo "CC $< (emulated)"
	@$(COMPILE) -Itests/unit/emulated -DKERNELS_AVX512BF16=KERNELS_EMULATED -Wno-psabi -c -o $@ $<

$(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.o $(BUILD)/obj/tests/unit/support.o $(EMULATED_SET) $(WORKERS) $(PROTO)
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(LINK) $(WORKER_LIBS) -lcmocka

$(BUILD)/bench/kernels: $(call objects,$(wildcard tests/bench/*.c)) $(WORKERS) $(PROTO)
	@mkdir -p $(@D)
	@$(LINK) $(WORKER_LIBS)
