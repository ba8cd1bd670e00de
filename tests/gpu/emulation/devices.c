// Two GPUs of 24 GiB, and their contexts. $EMULATED_GPU_MODE may be `prohibited`, `exclusive`, or `mps` for a card in
// exclusive-process mode behind MPS.
#include <assert.h>
#include <cuda.h>
#include <stdlib.h>
#include <string.h>

#include "proto/settings/environment.h"
#include "tests/gpu/emulation/emulation.h"

enum { DEVICES = 2 };

static bool is_context_open;

bool is_refused(const char *function, int calls_so_far) {
    const char *list = environment_setting("EMULATED_GPU_REFUSES"), *entry = list ? strstr(list, function) : NULL;
    if (!entry) return false;
    const char *rest = entry + strlen(function);
    return *rest != ':' || calls_so_far >= strtol(rest + 1, NULL, 10);
}

static bool is_in_mode(const char *name) {
    const char *mode = environment_setting("EMULATED_GPU_MODE");
    return mode && strcmp(mode, name) == 0;
}

const char *cudaGetErrorString(cudaError_t status) {
    if (status == cudaErrorIllegalAddress) return "an illegal memory access was encountered";
    return status == cudaErrorMemoryAllocation ? "out of memory" : "operation not supported";
}

cudaError_t cudaGetDeviceCount(int *count) {
    RETURN_IF_REFUSED(cudaErrorInsufficientDriver);
    *count = DEVICES;
    return cudaSuccess;
}

static int compute_mode(void) {
    if (is_in_mode("prohibited")) return cudaComputeModeProhibited;
    return is_in_mode("exclusive") || is_in_mode("mps") ? cudaComputeModeExclusiveProcess : cudaComputeModeDefault;
}

cudaError_t cudaDeviceGetAttribute(int *value, int attribute, int device) {
    assert(device >= 0 && device < DEVICES);
    assert(attribute == cudaDevAttrComputeCapabilityMajor || attribute == cudaDevAttrComputeMode);
    *value = attribute == cudaDevAttrComputeMode ? compute_mode() : 9;
    return cudaSuccess;
}

CUresult cuDeviceGet(CUdevice *handle, int device) {
    *handle = device;
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice handle) {
    *bytes = (size_t)24 << 30;
    return CUDA_SUCCESS;
}

// The backend asks the driver only whether MPS is in use.
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice handle) {
    RETURN_IF_REFUSED(CUDA_ERROR_INVALID_VALUE);
    *value = is_in_mode("mps");
    return CUDA_SUCCESS;
}

bool has_context(void) {
    return is_context_open;
}

cudaError_t cudaSetDevice(int device) {
    assert(device >= 0 && device < DEVICES);
    RETURN_IF_REFUSED(cudaErrorDevicesUnavailable);
    if (!is_context_open) note_call("context", (size_t)device);
    is_context_open = true;
    return cudaSuccess;
}

cudaError_t cudaDeviceReset(void) {
    note_call("reset", 0);
    is_context_open = false;
    return cudaSuccess;
}
