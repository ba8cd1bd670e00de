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

GPU_UNIT_TESTS = $(addprefix tests/test_,gpu attention conv1d elementwise gemm mlx_quant quant_blocks sampling)
GPU_KIT = $(BUILD)/gpu-kit.tar.gz
DEVICE ?= cuda:0

# FFmpeg's libraries would make the kit several times larger, and its tests read only WAV files.
KIT_READER = gpu-kit/read-sound
$(BUILD)/$(KIT_READER): $(call objects,tests/gpu/read_wav.c $(addprefix $(READER_FOLDER)/,read_sound.c process.c sound_track.c)) \
		$(BUILD)/obj/proto.a
	@mkdir -p $(@D)
	@$(LINK) $(READER_LIBS) -lsndfile
tidy: tidy/tests/gpu/read_wav.c

.PHONY: gpu-kit check-gpu
gpu-kit: ## pack what check-gpu runs, with its libraries, for a machine that can install nothing
	@[ -n '$(NVCC)' ] || { echo 'The CUDA backend needs nvcc on the PATH.' >&2; exit 1; }
	@deploy/install-packages build test
	@$(MAKE) all $(addprefix $(BUILD)/,$(GPU_UNIT_TESTS) $(KIT_READER)) NVCC='$(NVCC)'
	@tests/gpu/pack $(GPU_KIT) $(BUILD) $(PROGRAMS:$(BUILD)/%=%) $(GPU_UNIT_TESTS) $(CUDA_MODULE)

check-gpu: ## test the CUDA backend on DEVICE; with FAMILY=harmon and so on, test and time that at published size
	@if [ ! -e $(GPU_KIT) ] || pkg-config --exists $(PACKAGES) 2>/dev/null; then $(MAKE) gpu-kit; fi
	@PYTHONPATH=tests python3 -Bu -m gpu.check $(GPU_KIT) --device $(DEVICE) $(if $(FAMILY),--family $(FAMILY))
