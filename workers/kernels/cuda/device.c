#include "workers/kernels/cuda/device.h"

#include <cuda.h>

#include "proto/job/device.h"
#include "proto/settings/environment.h"
#include "proto/util/file.h"
#include "proto/util/units.h"
#include "workers/kernels/cuda/vmm.h"

enum { MIN_CAPABILITY = 8 }; // Ampere, the first with bf16
// An allowance for a context with our kernels and cuBLAS's. Other workers allocate meanwhile, so it cannot be measured.
#define CONTEXT_BYTES 500e6
// CU_DEVICE_ATTRIBUTE_MPS_ENABLED, which the first releases of CUDA 12 lack.
#define ATTRIBUTE_MPS_ENABLED ((CUdevice_attribute)133)

static GpuInfo info = {.context_bytes = CONTEXT_BYTES};
static int context_users;

GpuInfo device_info(void) {
    info.sharing_error = vmm_refusal();
    return info;
}

bool context_acquire(int device, Error *error) {
    cudaError_t status = cudaSetDevice(device); // from CUDA 12 on, this creates the context
    if (status == cudaSuccess) {
        context_users++;
        return true;
    }
    (void)cudaGetLastError();
    if (status == cudaErrorMemoryAllocation) return gpu_out_of_memory(error, device, (size_t)CONTEXT_BYTES);
    if (info.is_exclusive && status == cudaErrorDevicesUnavailable)
        return fault(error, "cuda:%d is in exclusive-process mode, and another process has it; %s", device,
                     GPU_PLATFORM.if_exclusive);
    return fault(error, "cuda:%d gives no context: %s", device, cudaGetErrorString(status));
}

void context_release(void) {
    if (--context_users == 0) MUST(runtime_succeeds(cudaDeviceReset(), "cudaDeviceReset"));
}

// The compute mode binds the MPS server, and not its clients. An older driver does not say whether this process is
// one, but it connects wherever it finds the control daemon's socket.
static bool uses_mps(CUdevice handle) {
    int is_enabled;
    if (cuDeviceGetAttribute(&is_enabled, ATTRIBUTE_MPS_ENABLED, handle) == CUDA_SUCCESS) return is_enabled;
    const char *folder = environment_setting("CUDA_MPS_PIPE_DIRECTORY");
    OWNED_TEXT char *control = must_format("%s/control", folder ? folder : "/tmp/nvidia-mps");
    return file_exists(control);
}

static bool check_driver(int device, Error *error) {
    int count, release = CUDART_VERSION / 1000;
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorInsufficientDriver)
        return refuse(error, "NVIDIA's driver is too old for CUDA %d, which latentd was built with; install %s",
                      release,
                      release == 12   ? "525 or later"
                      : release == 13 ? "580 or later, or build with CUDA 12"
                                      : "a later one");
    if (status != cudaSuccess) return refuse(error, "CUDA says \"%s\"", cudaGetErrorString(status));
    return device < count || refuse(error, "this machine has %d GPU%s, counted from 0", count, plural(count));
}

bool device_check(int device, Error *error) {
    if (!check_driver(device, error)) return false;
    int capability, mode;
    MUST(CUDA(cudaDeviceGetAttribute, &capability, cudaDevAttrComputeCapabilityMajor, device));
    if (capability < MIN_CAPABILITY)
        return refuse(error, "its compute capability is %d, and %d (Ampere) is the least", capability, MIN_CAPABILITY);
    MUST(CUDA(cudaDeviceGetAttribute, &mode, cudaDevAttrComputeMode, device));
    if (mode == cudaComputeModeProhibited)
        return refuse(error, "its compute mode is prohibited, which `nvidia-smi -c DEFAULT` changes");
    CUdevice handle;
    MUST(DRIVER(cuDeviceGet, &handle, device) && DRIVER(cuDeviceTotalMem, &info.memory, handle));
    info.is_exclusive = mode == cudaComputeModeExclusiveProcess && !uses_mps(handle);
    if (info.is_exclusive) return true; // there is no process to share memory with
    if (!context_acquire(device, error)) return false;
    vmm_probe(device);
    context_release();
    return true;
}
