# Tests, benchmarks and linters. The Makefile includes this.

UNIT_SOURCES := $(shell find tests/unit -name 'test_*.c')
unit_program = $(addprefix $(BUILD)/tests/,$(basename $(notdir $(1))))
UNIT_TESTS := $(call unit_program,$(UNIT_SOURCES))
PRELOADS := $(patsubst tests/preloads/%.c,$(BUILD)/%.so,$(wildcard tests/preloads/*.c))
EMULATED_SET = $(BUILD)/obj/emulated/avx512bf16.o
EMULATED_AVXVNNI = $(if $(filter x86_64%,$(MACHINE)),$(call objects,tests/unit/emulated/avxvnni.c))
SANITIZERS = -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
IS_CLANG = $(findstring clang,$(CC))
# The tests start thousands of processes, which is quicker with static runtimes and nothing to relocate. Clang's runtimes
# are static already.
QUICK_START = $(if $(IS_CLANG),,-static-libasan -static-libubsan -no-pie)
LINT_TOOLS = $(BUILD)/lint-tools
C_FILES = $(shell find client daemon proto tests workers -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh')
PYTHON_FOLDERS = tests deploy/starter

WEB_TOOLS = $(BUILD)/web-tools
# The tests expect a disk, and /tmp may be in memory.
PYTEST = TMPDIR=$(or $(TMPDIR),/var/tmp) LATENT_BUILD=$(abspath $(BUILD)) PYTHONPATH=$(abspath $(WEB_TOOLS)) $(PYTHON) -B -m pytest -c tests/pytest.ini tests $(TESTS)

.PHONY: test test-slow test-full check-real check-starter test-programs sanitized-programs emulated-programs bench lint format tidy
.PHONY: check-deploy check-races soak record-release web-tools

test: ## run the tests, installing missing packages first
	@deploy/install-packages build test
	@$(MAKE) test-programs emulated-programs $(PRELOADS)
	@$(MAKE) sanitized-programs
	@$(PYTEST) --numprocesses $$(($$(nproc) + 1))

test-slow: ## run the long ones: hundreds of kills and cancels, the browser, and the emulated GPU's conformance
	@$(MAKE) test TESTS="--slow $(TESTS)"

web-tools: $(WEB_TOOLS)/installed ## install the openai package, Chromium and promtool; `make test` skips their tests without them
	@deploy/install-packages web

$(WEB_TOOLS)/installed: tests/web-requirements.txt | $(LINT_TOOLS)/installed
	@rm -rf $(WEB_TOOLS)
	$(LINT_TOOLS)/bin/pip install --quiet --ignore-installed --target $(WEB_TOOLS) -r $<
	@touch $@

test-full: ## run the conformance cases at published size (27 GB of synthetic weights, in /var/tmp)
	@deploy/install-packages build test
	@$(MAKE) all emulated-programs
	@$(PYTEST) --full

check-real: ## pull each published model that the hub serves (over 60 GB if it serves all) and test it
	@deploy/install-packages build test real
	@$(MAKE) all
	@$(PYTEST) --real -rsP

check-deploy: ## as root, try the build, package, units, Slurm script, image and manifests in throwaway Debian roots
	@deploy/install-packages build test deploy
	@$(MAKE) deb
	@$(PYTEST) --deploy -rs

check-starter: ## score the starter model on 200 unseen prompts; OPTIONS go to latent
	@deploy/install-packages build test
	@$(MAKE) all
	@$(PYTHON) -B deploy/starter/evaluate.py --latent $(BUILD)/bin/latent $(OPTIONS)

# One build stands for both of those that the tests run. ThreadSanitizer needs the address space laid out plainly.
RACES = $(BUILD)/races
check-races: ## run the tests of the thread pool, the store and the queue under ThreadSanitizer
	@deploy/install-packages build test
	@$(MAKE) all
	@$(MAKE) test-programs $(PRELOADS:$(BUILD)/%=$(RACES)/%) BUILD=$(RACES) SANITIZE=-fsanitize=thread CFLAGS='-O1 -g1' NVCC= \
		OWN_SETS= PREBUILT='$(call objects,$(OWN_SETS))'
	@ln -sfn . $(RACES)/sanitized
	@setarch -R env $(subst $(abspath $(BUILD)) ,$(abspath $(RACES)) ,$(PYTEST)) --numprocesses $(shell nproc) \
		-k '(test_programs or test_store or test_queue or test_batching or test_results) and not (gpu or emulated or portable)'

soak: ## keep three nodes busy for an hour, with cancels and kills; SOAK=--help lists options
	@deploy/install-packages build test
	@$(MAKE) all
	@LATENT_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests $(PYTHON) -Bu -m soak $(SOAK)

record-release: ## record this version's store and answers in tests/compatibility, for later versions to pass
	@$(MAKE) all
	@$(MAKE) sanitized-programs
	@LATENT_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests $(PYTHON) -B -m compatibility.record

test-programs: all $(UNIT_TESTS)

# Instrumented, the CPU's own kernel sets would double the tests' time. The portable and emulated sets, which are built from the
# same loops, stand for them.
sanitized-programs: $(call objects,$(OWN_SETS))
	@$(MAKE) test-programs BUILD=$(BUILD)/sanitized SANITIZE='$(SANITIZERS)' CFLAGS='-O1 -g1' OWN_SETS= PREBUILT='$^' \
		NVCC= EMULATES_CUDA=yes LDFLAGS='$(QUICK_START)'

$(BUILD)/%.so: tests/preloads/%.c Makefile
	@mkdir -p $(@D)
	@$(CC) $(LANGUAGE) $(WARNINGS) $(CFLAGS) -shared -fPIC -o $@ $<

# The AVX-512 and AMX kernels again, on SIMDe, so that every machine tests them.
$(EMULATED_SET): workers/kernels/cpu/sets/avx512bf16.c tests/unit/emulated/immintrin.h Makefile | libraries
	@mkdir -p $(@D)
	@echo "CC $< (emulated)"
	@$(COMPILE) -Itests/unit/emulated -DKERNELS_AVX512BF16=KERNELS_EMULATED -DQUANT_KERNELS_VNNI=QUANT_KERNELS_EMULATED \
		-DAMX_KERNELS=AMX_EMULATED -Wno-psabi -c -o $@ $<

$(EMULATED_AVXVNNI) tidy/tests/unit/emulated/avxvnni.c: ISA = $(AVX2)

# Two more copies of the programs, each with another worker. In emulated/ the worker takes the emulated set for the real
# one, and in without-blas/ it runs f32 jobs on our own kernels.
VARIANTS = $(BUILD)/emulated $(BUILD)/without-blas
COPIED = $(patsubst $(BUILD)/%,%,$(filter-out %-worker,$(PROGRAMS)) $(MEDIA_PROGRAMS))
emulated-programs: $(foreach variant,$(VARIANTS),$(addprefix $(variant)/,$(COPIED) bin/latent-worker $(STARTER))) \
	$(BUILD)/emulated/$(CUDA_MODULE)

$(BUILD)/emulated/bin/latent-worker: $(WORKER_MAIN) $(filter-out %/detect.o,$(WORKERS)) $(PROTO) \
		$(call objects,tests/unit/emulated/detect.c) $(EMULATED_SET)
	@mkdir -p $(@D)
	@$(LINK) $(WORKER_LIBS)

$(BUILD)/without-blas/bin/latent-worker: $(WORKER_MAIN) $(WORKERS) $(PROTO) $(call objects,tests/conformance/without_blas.c)
	@mkdir -p $(@D)
	@$(LINK) $(WORKER_LIBS) -Wl,--wrap=ops_open,--wrap=ops_keep_f32,--wrap=cblas_sgemm

$(addprefix $(BUILD)/emulated/,$(COPIED)): $(BUILD)/emulated/%: $(BUILD)/%
	@install -D $< $@

$(addprefix $(BUILD)/without-blas/,$(COPIED)): $(BUILD)/without-blas/%: $(BUILD)/%
	@install -D $< $@

# cmocka 2 deprecates assert_in_range, and cmocka 1 lacks what replaces it.
$(BUILD)/obj/tests/unit/%.o: WARNINGS += -DCMOCKA_DISABLE_DEPRECATION_WARNINGS
$(foreach source,$(UNIT_SOURCES),$(eval $(call unit_program,$(source)): $(call objects,$(source))))
$(addprefix $(BUILD)/tests/,test_roles test_families test_speech): $(call objects,tests/unit/runtime/cluster.c)
$(UNIT_TESTS): $(BUILD)/obj/tests/unit/support.o $(EMULATED_SET) $(EMULATED_AVXVNNI) $(WORKERS) $(PROTO)
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(LINK) $(WORKER_LIBS) -lcmocka -lz

$(BUILD)/bench/%: $(BUILD)/obj/tests/bench/%.o $(call objects,tests/bench/simulated_cores.c) \
		$(WORKERS) $(PROTO)
	@mkdir -p $(@D)
	@$(LINK) $(WORKER_LIBS) -Wl,--wrap=pool_run

bench: ## time each family at each precision and preset; BENCH=--help lists the other benchmarks
	@deploy/install-packages build test real
	@$(MAKE) all $(PRELOADS) $(BUILD)/bench/kernels $(BUILD)/bench/language
	@LATENT_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests $(PYTHON) -Bu -m bench $(BENCH)

# Debian 12 has no ruff, so the Python linters come from PyPI.
$(LINT_TOOLS)/installed: tests/lint-requirements.txt
	@deploy/install-packages build test lint
	$(PYTHON) -m venv --system-site-packages $(LINT_TOOLS)
	$(LINT_TOOLS)/bin/pip install --quiet -r $<
	@touch $@

lint: $(LINT_TOOLS)/installed ## run clang-format, clang-tidy, ruff, mypy, shellcheck and eslint
	@deploy/install-packages build test lint
	@clang-format --dry-run --Werror $(C_FILES)
	$(LINT_TOOLS)/bin/ruff check --quiet --no-cache $(PYTHON_FOLDERS)
	$(LINT_TOOLS)/bin/ruff format --quiet --no-cache --check $(PYTHON_FOLDERS)
	$(LINT_TOOLS)/bin/mypy --cache-dir $(BUILD)/mypy --ignore-missing-imports --disallow-untyped-defs deploy/starter tests/bench/train_llamagen.py
	shellcheck .ci/run deploy/install-packages tests/arm/run tests/gpu/pack deploy/completion/latent.bash
	shellcheck deploy/check-requirements workers/kernels/cuda/check-toolkit
	shellcheck $(addprefix deploy/debian/,pack preinst postinst prerm postrm) deploy/slurm/latentd-node.sbatch
	NODE_PATH=/usr/share/nodejs eslint --format unix daemon/http/web/page
	@$(MAKE) tidy

tidy: $(addprefix tidy/,$(sort $(call sources,client daemon proto tests workers) $(ARM_SOURCES)))
tidy/%/sets/neon.c tidy/%/sets/neondot.c: ISA = --target=aarch64-linux-gnu -isystem /usr/aarch64-linux-gnu/include $(NEONDOT)
tidy/%/sets/neon.c tidy/%/sets/neondot.c: PACKAGE_CFLAGS =
tidy/%/sets/avx2.c tidy/%/sets/avxvnni.c: ISA = $(AVX2)
tidy/%/sets/avx512.c: ISA = $(AVX512)
tidy/%/sets/avx512bf16.c: ISA = $(AVX512BF16)
tidy/%:
	@report=$$(clang-tidy --quiet $* -- $(LANGUAGE) $(ISA) 2>&1) || { echo "$$report"; exit 1; }

format: $(LINT_TOOLS)/installed ## lay out the code as the linters want it
	@clang-format -i $(C_FILES)
	$(LINT_TOOLS)/bin/ruff format --quiet --no-cache $(PYTHON_FOLDERS)
