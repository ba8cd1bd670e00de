// Tensors on the device.
//
// Working memory comes from the pool. Released memory goes back there once the queued work has been
// launched.
//
// A small upload stays on the host until an operation uses it. Many never are: they are the ids of a checkpoint or a
// parcel, and downloading those then costs no wait.
//
// A weight is uploaded when it is first used. A weight of at least the allocation granularity (2 MB) is named by a hash
// of its bytes, so that the daemon's workers on one GPU map one copy, which lasts while any of them does. Tensors of
// that size also go from worker to worker without leaving the device. Where the driver refuses to share
// memory, each worker has a private copy, and tensors go through the host.
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "workers/kernels/cuda/ipc.h"
#include "workers/kernels/cuda/pool.h"
#include "workers/kernels/cuda/vmm.h"

enum { MAX_RELEASED_BYTES = 256 << 20, MAX_DEFERRED_BYTES = 1 << 20 };

struct TensorMemory {
    Block block;        // has no address while a weight is not on the device
    const void *mapped; // a weight's mapping on the host
    char *deferred;     // an upload that has not gone to the device yet
    size_t size;
    bool is_shared;
    TensorMemory *next;
};

static void trim_pool(Gpu *gpu) {
    queue_drain(gpu);
    pool_trim(gpu->pool);
}

static Block from_pool(Gpu *gpu, size_t size) {
    Block block = pool_allocate(gpu->pool, size);
    if (block.address) return block;
    trim_pool(gpu);
    block = pool_allocate(gpu->pool, size);
    if (!block.address) gpu_out_of_memory(&gpu->ops.error, gpu->device, size);
    return block;
}

// Maps the handle's memory, after allocating it if the handle has none yet. A refusal returns NULL and sets no error.
static char *from_handle(Gpu *gpu, IpcHandle *handle, size_t size) {
    for (int try = 0; try < 2; try++) {
        if (try > 0) trim_pool(gpu);
        char *address = handle->memory < 0 ? vmm_create(gpu->device, size, &handle->memory)
                                           : vmm_map(gpu->device, size, handle->memory);
        if (address || vmm_refusal()) return address;
    }
    gpu_out_of_memory(&gpu->ops.error, gpu->device, size);
    return NULL;
}

static TensorMemory *new_memory(Block block, size_t size, bool is_shared) {
    if (!block.address) return NULL;
    TensorMemory *memory = must_alloc(sizeof *memory);
    *memory = (TensorMemory){block, .size = size, .is_shared = is_shared};
    return memory;
}

TensorMemory *gpu_allocate(Ops *ops, size_t size) {
    return new_memory(from_pool((Gpu *)ops, size), size, false);
}

void gpu_release(Ops *ops, TensorMemory *memory) {
    Gpu *gpu = (Gpu *)ops;
    memory->next = gpu->released;
    gpu->released = memory;
    if ((gpu->released_bytes += memory->size) > MAX_RELEASED_BYTES) queue_launch(gpu);
}

static void free_block(Gpu *gpu, TensorMemory *memory) {
    if (memory->is_shared) {
        MUST(CUDA(cudaStreamSynchronize, gpu->stream));
        vmm_unmap(memory->block.address, memory->size);
    } else if (memory->block.address) {
        pool_free(gpu->pool, memory->block);
    }
    memory->block = (Block){0};
    memory->is_shared = false;
}

static void free_all(Gpu *gpu, TensorMemory **list) {
    for (TensorMemory *memory; (memory = *list); free(memory)) {
        *list = memory->next;
        free_block(gpu, memory);
        free(memory->deferred);
    }
}

void gpu_free_released(Gpu *gpu) {
    free_all(gpu, &gpu->released);
    gpu->released_bytes = 0;
}

void gpu_evict_weights(Ops *ops) {
    Gpu *gpu = (Gpu *)ops;
    queue_drain(gpu);
    ipc_unexport_all(gpu);
    for (TensorMemory *weight = gpu->weights; weight; weight = weight->next) free_block(gpu, weight);
    pool_trim(gpu->pool);
}

void gpu_free_weights(Gpu *gpu) {
    gpu_evict_weights(&gpu->ops);
    free_all(gpu, &gpu->weights);
}

void gpu_trim(Ops *ops) {
    Gpu *gpu = (Gpu *)ops;
    gpu_forget_batch(gpu);
    gpu_forget_biases(gpu);
    for (int i = 0; i < SCRATCH_COUNT; i++) {
        if (gpu->scratch[i]) gpu_release(ops, gpu->scratch[i]);
        gpu->scratch[i] = NULL;
    }
    trim_pool(gpu);
}

View gpu_scratch(Gpu *gpu, Scratch scratch, DType type, int rows, int cols) {
    size_t stride = round_up(cols, VEC8) * dtype_size(type);
    TensorMemory **memory = &gpu->scratch[scratch];
    if (!ops_failed(&gpu->ops) && (!*memory || (*memory)->size < rows * stride)) {
        if (*memory) gpu_release(&gpu->ops, *memory);
        *memory = gpu_allocate(&gpu->ops, rows * stride);
    }
    return (View){*memory ? (*memory)->block.address : NULL, stride, rows, cols, type};
}

TensorMemory *gpu_adopt(Ops *ops, const void *mapped, size_t size) {
    Gpu *gpu = (Gpu *)ops;
    TensorMemory *weight = must_alloc(sizeof *weight);
    *weight = (TensorMemory){.mapped = mapped, .size = size, .next = gpu->weights};
    return gpu->weights = weight;
}

// Does nothing if the driver refuses, or if another process holds the weight's name and does not serve it.
static void share_weight(Gpu *gpu, TensorMemory *weight) {
    XXH128_hash_t hash = XXH3_128bits(weight->mapped, weight->size);
    OWNED_TEXT char *name =
        must_format("%d-%zx-%016jx%016jx", gpu->device, weight->size, (uintmax_t)hash.high64, (uintmax_t)hash.low64);
    IpcHandle handle = NO_IPC_HANDLE;
    for (int try = 0; try < 3 && handle.socket < 0; try++) // the holder may exit at any moment
        if ((handle.socket = ipc_claim(name)) < 0) ipc_import(name, &handle);
    if (handle.socket < 0) return;
    bool is_new = handle.memory < 0;
    char *address = from_handle(gpu, &handle, weight->size);
    if (!address) {
        ipc_close(handle);
        return;
    }
    weight->block.address = address;
    weight->is_shared = true;
    if (is_new) {
        transfer_to_device(gpu, address, weight->mapped, weight->size);
        MUST(CUDA(cudaStreamSynchronize, gpu->stream));
    }
    ipc_export(handle, gpu, false);
}

static void upload_weight(Gpu *gpu, TensorMemory *weight) {
    if (vmm_can_share(weight->size)) share_weight(gpu, weight);
    if (weight->is_shared || ops_failed(&gpu->ops)) return;
    weight->block = from_pool(gpu, weight->size);
    if (weight->block.address) transfer_to_device(gpu, weight->block.address, weight->mapped, weight->size);
}

static char *address_of(Gpu *gpu, TensorMemory *memory, size_t offset) {
    if (!memory) return NULL;
    if (memory->deferred) {
        transfer_to_device(gpu, memory->block.address, memory->deferred, memory->size);
        free(memory->deferred);
        memory->deferred = NULL;
    }
    if (!memory->block.address && gpu_should_continue(gpu)) upload_weight(gpu, memory);
    return memory->block.address ? memory->block.address + offset : NULL;
}

View view_of(Gpu *gpu, Tensor tensor) {
    return (View){address_of(gpu, tensor.memory, tensor.offset), tensor.stride, tensor.rows, tensor.cols, tensor.type};
}

WeightView weight_view_of(Gpu *gpu, Tensor tensor) {
    Packing packing = tensor.packing;
    WeightView table = {.mode = packing.mode, .bits = packing.bits, .group = packing.group};
    if (packing.mode == PACKING_BLOCKS) {
        table.skipped = (int)(tensor.offset / tensor.stride % QUANT_BLOCK_ROWS);
        tensor.offset -= table.skipped * tensor.stride;
    } else if (packing.mode) {
        int groups = tensor.cols / packing.group;
        size_t stride = groups * dtype_size(packing.scale_type), offset = tensor.offset / tensor.stride * stride;
        table.scales = (View){address_of(gpu, packing.scales, offset), stride, tensor.rows, groups, packing.scale_type};
        table.biases = table.scales;
        table.biases.data = address_of(gpu, packing.biases, offset);
    }
    table.values = view_of(gpu, tensor);
    return table;
}

Tensor gpu_as_mapped(Tensor tensor) {
    if (!tensor.memory->mapped) return (Tensor){0};
    TensorMemory **parts[] = {&tensor.memory, &tensor.packing.scales, &tensor.packing.biases};
    for (int i = 0; i < COUNT_OF(parts); i++)
        if (*parts[i]) *parts[i] = (TensorMemory *)(*parts[i])->mapped;
    return tensor;
}

// No queued work can touch memory that no operation has used, so the copy need not wait for the queue.
void gpu_upload(Ops *ops, Tensor tensor, const void *values) {
    TensorMemory *memory = tensor.memory;
    if (memory->size <= MAX_DEFERRED_BYTES)
        memory->deferred = memcpy(must_alloc(memory->size), values, memory->size);
    else
        transfer_to_device((Gpu *)ops, memory->block.address, values, memory->size);
}

static void read_deferred(Tensor tensor, char *values) {
    size_t row_size = tensor.cols * dtype_size(tensor.type);
    for (int row = 0; row < tensor.rows; row++)
        memcpy(values + row * row_size, tensor.memory->deferred + tensor.offset + row * tensor.stride, row_size);
}

void gpu_download(Ops *ops, Tensor tensor, void *values) {
    if (tensor.memory->deferred) {
        read_deferred(tensor, values);
        return;
    }
    Gpu *gpu = (Gpu *)ops;
    View view = view_of(gpu, tensor);
    queue_launch(gpu);
    if (!ops_failed(ops)) transfer_to_host(gpu, values, view);
    if (ops_failed(ops)) memset(values, 0, (size_t)tensor.rows * tensor.cols * dtype_size(tensor.type));
}

bool gpu_lend(Ops *ops, Tensor tensor, const char *ticket, const void *lender) {
    Gpu *gpu = (Gpu *)ops;
    size_t row_size = tensor.cols * dtype_size(tensor.type), size = tensor.rows * row_size;
    if (!vmm_can_share(size)) return false;
    IpcHandle handle = {ipc_claim(ticket), -1};
    char *address = handle.socket < 0 ? NULL : vmm_create(gpu->device, size, &handle.memory);
    if (!address) {
        ipc_close(handle);
        return false;
    }
    gpu_duplicate(gpu, (View){address, row_size, tensor.rows, tensor.cols, tensor.type}, view_of(gpu, tensor));
    queue_drain(gpu);
    vmm_unmap(address, size);
    ipc_export(handle, lender, true);
    return true;
}

TensorMemory *gpu_borrow(Ops *ops, const char *ticket, size_t size) {
    IpcHandle handle;
    if (!ipc_import(ticket, &handle)) return NULL;
    char *address = from_handle((Gpu *)ops, &handle, size);
    ipc_close(handle);
    return new_memory((Block){.address = address}, size, true);
}

void gpu_recall(Ops *ops, const void *lender) {
    (void)ops;
    ipc_unexport_all(lender);
}
