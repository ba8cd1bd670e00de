#include "workers/kernels/cuda/vmm.h"

#include <cuda.h>
#include <stdio.h>
#include <unistd.h>

static size_t granularity; // 0 until the probe
static char refusal[160];

static bool is_granted(CUresult status, const char *call) {
    if (status != CUDA_SUCCESS && status != CUDA_ERROR_OUT_OF_MEMORY && !*refusal)
        snprintf(refusal, sizeof refusal, "%s: %s", call, driver_reason(status));
    return status == CUDA_SUCCESS;
}
#define TRY(function, ...) is_granted(function(__VA_ARGS__), #function)

const char *vmm_refusal(void) {
    return *refusal ? refusal : NULL;
}

bool vmm_can_share(size_t size) {
    return granularity > 0 && !*refusal && size >= granularity;
}

static CUmemAllocationProp properties_on(int device) {
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
}

static size_t round_to_granularity(size_t size) {
    return (size + granularity - 1) / granularity * granularity;
}

// NOLINTBEGIN(performance-no-int-to-ptr): the driver has numbers for addresses, and an address for a descriptor
static char *map(int device, CUmemGenericAllocationHandle handle, size_t size) {
    CUdeviceptr address;
    CUmemAccessDesc access = {properties_on(device).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (!TRY(cuMemAddressReserve, &address, size, 0, 0, 0)) return NULL;
    bool is_mapped = TRY(cuMemMap, address, size, 0, handle, 0);
    if (is_mapped && TRY(cuMemSetAccess, address, size, &access, 1)) return (char *)address;
    if (is_mapped) MUST(DRIVER(cuMemUnmap, address, size));
    MUST(DRIVER(cuMemAddressFree, address, size));
    return NULL;
}

char *vmm_create(int device, size_t size, int *descriptor) {
    CUmemAllocationProp properties = properties_on(device);
    CUmemGenericAllocationHandle handle;
    if (!TRY(cuMemCreate, &handle, round_to_granularity(size), &properties, 0)) return NULL;
    char *address = map(device, handle, round_to_granularity(size));
    int exported;
    if (address && TRY(cuMemExportToShareableHandle, &exported, handle, properties.requestedHandleTypes, 0)) {
        *descriptor = exported;
    } else if (address) {
        vmm_unmap(address, size);
        address = NULL;
    }
    MUST(DRIVER(cuMemRelease, handle));
    return address;
}

char *vmm_map(int device, size_t size, int descriptor) {
    CUmemGenericAllocationHandle handle;
    if (granularity == 0 || !TRY(cuMemImportFromShareableHandle, &handle, (void *)(intptr_t)descriptor,
                                 CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR))
        return NULL;
    char *address = map(device, handle, round_to_granularity(size));
    MUST(DRIVER(cuMemRelease, handle));
    return address;
}
// NOLINTEND(performance-no-int-to-ptr)

void vmm_unmap(char *address, size_t size) {
    MUST(DRIVER(cuMemUnmap, (uintptr_t)address, round_to_granularity(size)));
    MUST(DRIVER(cuMemAddressFree, (uintptr_t)address, round_to_granularity(size)));
}

static bool can_map_twice(int device) {
    int descriptor;
    char *created = vmm_create(device, granularity, &descriptor);
    if (!created) return false;
    char *imported = vmm_map(device, granularity, descriptor);
    if (imported) vmm_unmap(imported, granularity);
    vmm_unmap(created, granularity);
    close(descriptor);
    return imported != NULL;
}

void vmm_probe(int device) {
    CUmemAllocationProp properties = properties_on(device);
    bool works = TRY(cuMemGetAllocationGranularity, &granularity, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM) &&
                 granularity > 0 && can_map_twice(device);
    if (!works && !*refusal) snprintf(refusal, sizeof refusal, "the driver has no memory for one shared page");
}
