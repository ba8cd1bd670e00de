# The CUDA backend, a module that workers load when they are given a GPU. The Makefile includes this.

NVCC ?= $(shell command -v nvcc)
CUDA_HOME ?= $(abspath $(dir $(realpath $(NVCC)))..)
# Machine code for these, and PTX of the last for later cards.
CUDA_ARCHITECTURES ?= 80 90

CUDA_MODULE = lib/latentd/cuda.so
CUDA_SOURCES := $(wildcard workers/kernels/cuda/*.c workers/kernels/cuda/*.cu)
CUDA_CODE = $(foreach sm,$(CUDA_ARCHITECTURES),-gencode arch=compute_$(sm),code=sm_$(sm)) \
	$(foreach sm,$(lastword $(CUDA_ARCHITECTURES)),-gencode arch=compute_$(sm),code=compute_$(sm))
CUDA_LIBRARIES = $(firstword $(wildcard $(CUDA_HOME)/lib64 $(CUDA_HOME)/lib/$(MACHINE)) $(CUDA_HOME)/lib)

ifneq ($(NVCC),)
all: $(BUILD)/$(CUDA_MODULE)

$(BUILD)/obj/cuda/%.c.o: workers/kernels/cuda/%.c Makefile | libraries
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(COMPILE) -isystem $(CUDA_HOME)/include -fPIC -c -o $@ $<

$(BUILD)/obj/cuda/%.cu.o: workers/kernels/cuda/%.cu Makefile
	@mkdir -p $(@D)
	@echo "NVCC $<"
	@$(NVCC) -std=c++17 -I. -Drestrict=__restrict__ -O2 -lineinfo -Werror all-warnings $(CUDA_CODE) \
		-Xcompiler -fPIC -MMD -MP -c -o $@ $<

# What it takes from the worker stays undefined until it is loaded. A package's copy has no path of the machine that built it.
$(BUILD)/$(CUDA_MODULE): RUNPATH = -Xlinker -rpath=$(CUDA_LIBRARIES)
$(BUILD)/$(CUDA_MODULE) $(BUILD)/deb/cuda.so: $(CUDA_SOURCES:workers/kernels/cuda/%=$(BUILD)/obj/cuda/%.o)
	@mkdir -p $(@D)
	@echo "LD $@"
	@$(NVCC) $(CUDA_CODE) -shared -o $@ $^ -L$(CUDA_LIBRARIES) -L$(CUDA_LIBRARIES)/stubs -lcublasLt -lcuda -lxxhash $(RUNPATH)
endif
