# The CUDA backend's tests: on the CPU through tests/gpu/emulation, and `make check-gpu` on a GPU.

EMULATED_CUDA_SOURCES := $(CUDA_SOURCES) $(wildcard tests/gpu/emulation/*.c)
EMULATED_CUDA_FLAGS = -Itests/gpu/emulation -DSLAB_VALUES=16384
EMULATED_CUDA := $(EMULATED_CUDA_SOURCES:%=$(BUILD)/obj/emulated_cuda/%.o)

$(BUILD)/obj/emulated_cuda/tests/%: WARNINGS += -Wno-unused-parameter
$(BUILD)/obj/emulated_cuda/%/threads.c.o: override SANITIZE =
# No register may be trusted to outlast a change of stacks.
$(BUILD)/obj/emulated_cuda/%/threads.c.o: override CFLAGS = -O2 -g -fcf-protection=none $(if $(IS_CLANG),,-fno-ipa-ra)
$(BUILD)/obj/emulated_cuda/%.o: % Makefile | libraries
	@mkdir -p $(@D)
	@echo "CC $< (emulated)"
	@$(COMPILE) $(EMULATED_CUDA_FLAGS) $(if $(filter %.cu,$<),$(KERNEL_FLAGS)) -fPIC -x c -c -o $@ $<

# AddressSanitizer cannot watch the coroutines' stacks, and still watches the device's and the shared memory.
KERNEL_FLAGS = -fno-strict-aliasing $(if $(SANITIZE),$(if $(IS_CLANG),-mllvm -asan-stack=0,--param asan-stack=0))

# The sanitized programs have it in place of the real module.
EMULATED_MODULE = $(BUILD)/$(if $(EMULATES_CUDA),,emulated/)$(CUDA_MODULE)
test-programs: $(EMULATED_MODULE)

$(EMULATED_MODULE): $(EMULATED_CUDA)
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(LINK) -shared -Wl,-Bsymbolic $(WORKER_LIBS)

tidy: $(addprefix tidy/,$(CUDA_PLATFORM) $(EMULATED_CUDA_SOURCES))
$(addprefix tidy/,$(EMULATED_CUDA_SOURCES)): ISA = $(EMULATED_CUDA_FLAGS) -x c

GPU_UNIT_TESTS = $(addprefix tests/test_,gpu adapters attention conv1d elementwise fused gemm mlx_quant quant_blocks sampling)
# With xz it is a third smaller, and slower to pack. A kit of that kind is used wherever there is one.
GPU_KIT = $(firstword $(wildcard $(BUILD)/gpu-kit.tar.xz) $(BUILD)/gpu-kit.tar.gz)
DEVICE ?= cuda:0
REPORT = $(BUILD)/gpu-report.txt

# FFmpeg's libraries would make the kit several times larger, and its tests read only WAV files.
KIT_READER = gpu-kit/read-sound
$(BUILD)/$(KIT_READER): $(call objects,tests/gpu/read_wav.c $(addprefix $(READER_FOLDER)/,read_sound.c process.c sound_track.c)) \
		$(BUILD)/obj/proto.a
	@mkdir -p $(@D)
	@$(LINK) $(READER_LIBS) -lsndfile
tidy: tidy/tests/gpu/read_wav.c

KIT_PROBE = gpu-kit/probe
$(BUILD)/$(KIT_PROBE): $(call objects,tests/gpu/probe.c) $(WORKERS) $(PROTO)
	@mkdir -p $(@D)
	@$(LINK) $(WORKER_LIBS)
tidy: tidy/tests/gpu/probe.c

KIT_PROGRAMS = $(PROGRAMS) $(addprefix $(BUILD)/,$(GPU_UNIT_TESTS) $(KIT_READER) $(KIT_PROBE))
pack_kit = tests/gpu/pack '$(GPU_KIT)' $(BUILD) $(1) "$(2)" $(PROGRAMS:$(BUILD)/%=%) $(GPU_UNIT_TESTS)

.PHONY: gpu-kit emulated-gpu-kit check-gpu
gpu-kit: ## pack what check-gpu runs, with its libraries, for a machine that can install nothing
	@[ -n '$(NVCC)' ] || { echo 'The CUDA backend needs nvcc on the PATH.' >&2; exit 1; }
	@deploy/install-packages build test
	@$(MAKE) all $(KIT_PROGRAMS) NVCC='$(NVCC)'
	@$(call pack_kit,$(BUILD)/$(CUDA_MODULE),CUDA $$($(NVCC) --version | sed -n 's/.* V//p') for $(addprefix sm_,$(CUDA_ARCHITECTURES)))

# For the tests of check-gpu itself.
emulated-programs: $(addprefix $(BUILD)/,$(KIT_READER) $(KIT_PROBE))
emulated-gpu-kit: $(KIT_PROGRAMS) $(EMULATED_MODULE)
	@$(call pack_kit,$(EMULATED_MODULE),on the emulated GPU)

# A machine that cannot build takes the kit that it was given. It may have NumPy only in the Python on its PATH.
check-gpu: ## test and time the CUDA backend on DEVICE, and write REPORT; PARTS picks parts, and OPTIONS=--help lists them
	@if [ -n '$(NVCC)' ] && { [ ! -e '$(GPU_KIT)' ] || pkg-config --exists $(PACKAGES) 2>/dev/null; }; then $(MAKE) gpu-kit; fi
	@for python in $(PYTHON) $(if $(filter file,$(origin PYTHON)),python3); do \
		$$python -c 'import numpy' 2>/dev/null || continue; \
		PYTHONPATH=tests$${PYTHONPATH:+:$$PYTHONPATH} exec $$python -B -m gpu.check '$(GPU_KIT)' --device '$(DEVICE)' \
			--report '$(REPORT)' $(if $(PARTS)$(FAMILY),--parts $(PARTS) $(FAMILY)) $(if $(MINUTES),--minutes $(MINUTES)) $(OPTIONS); \
	done; \
	echo 'check-gpu needs NumPy: install it, or name a Python that has it with PYTHON=.' >&2; exit 1
