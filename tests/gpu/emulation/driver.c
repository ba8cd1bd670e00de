// The driver's memory that processes can share, as files in memory. A granule is a page, so tiny models have some.
#include <assert.h>
#include <cuda.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/gpu/emulation/emulation.h"

// NOLINTBEGIN(performance-no-int-to-ptr)
static CUresult result_of(bool succeeded) {
    return succeeded ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult status, const char **text) {
    *text = status == CUDA_ERROR_NOT_SUPPORTED ? "operation not supported" : strerror(errno);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *granule, const CUmemAllocationProp *properties, int option) {
    RETURN_IF_REFUSED(CUDA_ERROR_NOT_SUPPORTED);
    *granule = (size_t)getpagesize();
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
    RETURN_IF_REFUSED(CUDA_ERROR_NOT_SUPPORTED);
    assert(has_context() && size % getpagesize() == 0);
    if (!fits_device(size)) return CUDA_ERROR_OUT_OF_MEMORY;
    note_call("create", size);
    int file = memfd_create("emulated-gpu", MFD_CLOEXEC);
    *handle = file;
    return result_of(file >= 0 && ftruncate(file, (off_t)size) == 0);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    return result_of(close((int)handle) == 0);
}

CUresult cuMemExportToShareableHandle(void *descriptor, CUmemGenericAllocationHandle handle, int type,
                                      unsigned long long flags) {
    RETURN_IF_REFUSED(CUDA_ERROR_NOT_SUPPORTED);
    return result_of((*(int *)descriptor = dup((int)handle)) >= 0);
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *descriptor, int type) {
    RETURN_IF_REFUSED(CUDA_ERROR_NOT_SUPPORTED);
    int file = dup((int)(intptr_t)descriptor);
    *handle = file;
    note_call("import", (size_t)lseek(file, 0, SEEK_END));
    return result_of(file >= 0);
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr wanted,
                             unsigned long long flags) {
    RETURN_IF_REFUSED(CUDA_ERROR_NOT_SUPPORTED);
    *address = (uintptr_t)mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return result_of((void *)*address != MAP_FAILED);
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
    return result_of(munmap((void *)address, size) == 0);
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    RETURN_IF_REFUSED(CUDA_ERROR_NOT_SUPPORTED);
    return result_of(offset == 0 && lseek((int)handle, 0, SEEK_END) == (off_t)size &&
                     mmap((void *)address, size, PROT_NONE, MAP_SHARED | MAP_FIXED, (int)handle, 0) != MAP_FAILED);
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count) {
    RETURN_IF_REFUSED(CUDA_ERROR_NOT_SUPPORTED);
    return result_of(mprotect((void *)address, size, PROT_READ | PROT_WRITE) == 0);
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    note_call("unmap", size);
    return result_of(mmap((void *)address, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
                     MAP_FAILED);
}
// NOLINTEND(performance-no-int-to-ptr)
