# The CUDA backend, a module that workers load when they are given a GPU. The Makefile includes this.

NVCC ?= $(shell command -v nvcc)
NVCC_PREFIX = $(abspath $(dir $(realpath $(shell command -v $(firstword $(NVCC)))))..)
# conda keeps the headers and the driver's stub under targets/ alone.
CUDA_HOME ?= $(patsubst %/include/cuda.h,%,$(firstword \
	$(wildcard $(NVCC_PREFIX)/include/cuda.h $(NVCC_PREFIX)/targets/*/include/cuda.h) $(NVCC_PREFIX)))
# Machine code for these, and PTX of the last for later cards.
CUDA_ARCHITECTURES ?= 80 90

CUDA_MODULE = lib/latentd/cuda.so
CUDA_PLATFORM = workers/kernels/cuda/platform.c
CUDA_SOURCES := $(filter-out $(CUDA_PLATFORM),$(sort $(shell find workers/kernels/cuda -name '*.c' -o -name '*.cu')))
BUILT_APART += $(CUDA_SOURCES)
IN_EVERY_PROGRAM += $(CUDA_PLATFORM)
CUDA_CODE = $(foreach sm,$(CUDA_ARCHITECTURES),-gencode arch=compute_$(sm),code=sm_$(sm)) \
	$(foreach sm,$(lastword $(CUDA_ARCHITECTURES)),-gencode arch=compute_$(sm),code=compute_$(sm))
CUDA_LIBRARIES = $(firstword $(wildcard $(CUDA_HOME)/lib64 $(CUDA_HOME)/lib/$(MACHINE)) $(CUDA_HOME)/lib)
CUDA_FLAGS = -std=c++17 $(CUDA_CODE) -Xcompiler -fPIC
CUDA_LIBS = -L$(CUDA_LIBRARIES) -L$(CUDA_LIBRARIES)/stubs -lcublasLt -lcuda

ifneq ($(NVCC),)
.PHONY: cuda-module
all: cuda-module

# A toolkit that merely is on the PATH must not stop the build. An earlier module goes, as it may not match the worker.
cuda-module: | libraries
	@if fault=$$(workers/kernels/cuda/check-toolkit $(BUILD)/obj/cuda/trial '$(NVCC)' '$(CUDA_FLAGS) $(CUDA_LIBS)' \
		$(CC) $(CPPFLAGS) -isystem $(CUDA_HOME)/include); then \
		$(MAKE) --silent $(BUILD)/$(CUDA_MODULE); \
	elif [ '$(origin NVCC)' = file ]; then \
		rm -f $(BUILD)/$(CUDA_MODULE); \
		echo "Leaving out the CUDA backend: $$fault" >&2; \
	else \
		echo "Cannot build the CUDA backend, which \`make NVCC=\` leaves out: $$fault" >&2; \
		exit 1; \
	fi

$(BUILD)/obj/cuda/%.c.o: workers/kernels/cuda/%.c Makefile | libraries
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(COMPILE) -isystem $(CUDA_HOME)/include -fPIC -c -o $@ $<

$(BUILD)/obj/cuda/%.cu.o: workers/kernels/cuda/%.cu Makefile
	@mkdir -p $(@D)
	@echo "NVCC $<"
	@$(NVCC) $(CUDA_FLAGS) -I. -Drestrict=__restrict__ '-DHOST_DEVICE=__host__ __device__' -O2 -lineinfo \
		$(if $(IS_STRICT),-Werror all-warnings) -MMD -MP -c -o $@ $<

# What it takes from the worker stays undefined until it is loaded. A package's copy has no path of the machine that built it.
$(BUILD)/$(CUDA_MODULE): RUNPATH = -Xlinker -rpath=$(CUDA_LIBRARIES)
$(BUILD)/$(CUDA_MODULE) $(BUILD)/deb/cuda.so: $(CUDA_SOURCES:workers/kernels/cuda/%=$(BUILD)/obj/cuda/%.o)
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(NVCC) $(CUDA_CODE) -shared -o $@ $^ $(CUDA_LIBS) -lxxhash $(RUNPATH)
endif
