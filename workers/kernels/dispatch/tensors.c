// Implements tensor.h. Views are arithmetic on the descriptor, and only memory and transfers reach the backend.
#include "workers/kernels/tensor.h"

#include <assert.h>
#include <string.h>

#include "workers/kernels/dispatch/backend.h"

static Tensor describe(DType type, int rows, int cols) {
    assert(rows >= 0 && cols > 0);
    return (Tensor){.rows = rows, .cols = cols, .type = type, .stride = (size_t)cols * dtype_size(type)};
}

Tensor tensor_new_typed(Ops *ops, DType type, int rows, int cols) {
    Tensor tensor = describe(type, rows, cols);
    if (ops_failed(ops) || rows == 0) return tensor;
    size_t size = (size_t)rows * tensor.stride;
    tensor.memory = ops->backend->allocate(ops, size);
    if (tensor.memory)
        tensor.owner = ops;
    else
        error_out_of_memory(&ops->error, "a tensor", size);
    return tensor;
}

Tensor tensor_new(Ops *ops, int rows, int cols) {
    return tensor_new_typed(ops, DTYPE_F32, rows, cols);
}

Tensor tensor_copy(Ops *ops, Tensor tensor) {
    Tensor copy = tensor_new_typed(ops, tensor.type, tensor.rows, tensor.cols);
    op_duplicate(ops, copy, tensor);
    return copy;
}

void tensor_free(Tensor *tensor) {
    Tensor freed = tensor_move(tensor);
    if (freed.owner) freed.owner->backend->release(freed.owner, freed.memory);
}

Tensor tensor_move(Tensor *tensor) {
    Tensor moved = *tensor;
    *tensor = (Tensor){0};
    return moved;
}

void tensor_replace(Tensor *tensor, Tensor replacement) {
    tensor_free(tensor);
    *tensor = replacement;
}

Tensor tensor_weight(Ops *ops, const void *mapped, DType type, int rows, int cols) {
    Tensor tensor = describe(type, rows, cols);
    if (!ops_failed(ops)) tensor.memory = ops->backend->adopt(ops, mapped, (size_t)rows * tensor.stride);
    return tensor;
}

Tensor tensor_packed(Tensor codes, Tensor scales, Tensor biases, PackingMode mode, int bits) {
    codes.cols = codes.cols * 32 / bits;
    assert(codes.type == DTYPE_U32 && codes.cols <= MAX_PACKED_COLS && codes.cols % scales.cols == 0);
    codes.packing = (Packing){mode, bits, codes.cols / scales.cols, scales.type, scales.memory, biases.memory};
    return codes;
}

Tensor tensor_quantised(Ops *ops, const void *mapped, int rows, int cols, int bits) {
    int row_words = (int)(quant_block_bytes(cols, bits) / QUANT_LINE_BYTES);
    Tensor tensor =
        tensor_rows(tensor_weight(ops, mapped, DTYPE_U32, round_up(rows, QUANT_BLOCK_ROWS), row_words), 0, rows);
    tensor.cols = cols;
    tensor.packing = (Packing){.mode = PACKING_BLOCKS, .bits = bits};
    return tensor;
}

Tensor tensor_upload(Ops *ops, const void *values, DType type, int rows, int cols) {
    Tensor tensor = tensor_new_typed(ops, type, rows, cols);
    if (tensor.memory) ops->backend->upload(ops, tensor, values);
    return tensor;
}

Tensor tensor_indices(Ops *ops, const int32_t *indices, int count) {
    return tensor_upload(ops, indices, DTYPE_I32, count, 1);
}

void tensor_download(Ops *ops, Tensor tensor, void *values) {
    if (tensor.rows == 0) return;
    if (ops_failed(ops))
        memset(values, 0, (size_t)tensor.rows * tensor.cols * dtype_size(tensor.type));
    else
        ops->backend->download(ops, tensor, values);
}

bool tensor_lend(Ops *ops, Tensor tensor, const char *ticket, const void *lender) {
    return ops->backend->lend && !ops_failed(ops) && ops->backend->lend(ops, tensor, ticket, lender);
}

Tensor tensor_borrow(Ops *ops, const char *ticket, DType type, int rows, int cols) {
    Tensor tensor = describe(type, rows, cols);
    if (ops->backend->borrow && !ops_failed(ops))
        tensor.memory = ops->backend->borrow(ops, ticket, (size_t)rows * tensor.stride);
    if (tensor.memory) {
        tensor.owner = ops;
    } else if (!ops_failed(ops)) {
        fault(&ops->error, "a tensor has gone with the worker that left it on the GPU");
        ops->error.retryable = true;
    }
    return tensor;
}

void tensor_recall_loans(Ops *ops, const void *lender) {
    if (ops->backend->recall) ops->backend->recall(ops, lender);
}

Tensor tensor_rows(Tensor tensor, int first, int count) {
    assert(first >= 0 && count >= 0 && first + count <= tensor.rows);
    tensor.offset += (size_t)first * tensor.stride;
    tensor.rows = count;
    tensor.owner = NULL;
    return tensor;
}

Tensor tensor_cols(Tensor tensor, int first, int count) {
    assert(first >= 0 && count > 0 && first + count <= tensor.cols && !tensor.packing.mode);
    tensor.offset += (size_t)first * dtype_size(tensor.type);
    tensor.cols = count;
    tensor.owner = NULL;
    return tensor;
}

int tensor_first_row(Tensor view) {
    return (int)(view.offset / view.stride);
}

int tensor_first_col(Tensor view) {
    return (int)(view.offset % view.stride / dtype_size(view.type));
}

Tensor tensor_ends(Tensor tensor) {
    Tensor ends = tensor_rows(tensor, 0, 2);
    ends.stride *= (size_t)tensor.rows - 1;
    return ends;
}

Tensor tensor_reshape(Tensor tensor, int rows, int cols) {
    assert(tensor.rows <= 1 || tensor.stride == (size_t)tensor.cols * dtype_size(tensor.type));
    assert((size_t)rows * cols == (size_t)tensor.rows * tensor.cols);
    Tensor reshaped = describe(tensor.type, rows, cols);
    reshaped.source = tensor.source;
    reshaped.memory = tensor.memory;
    reshaped.offset = tensor.offset;
    return reshaped;
}
