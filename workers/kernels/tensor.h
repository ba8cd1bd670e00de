// Tensors are matrices that live in a backend's memory. The host sees their shape, and their values only by download.
//
//     OWNED Tensor x = tensor_new(ops, rows, width);     // freed when it leaves its scope
//     op_copy(ops, tensor_rows(x, 0, 4), buffer_rows);   // a view: it shares x's memory and is never freed
//
// Sequences are [tokens, channels] and pictures [height * width, channels]. A zeroed Tensor means "absent".
#pragma once

#include "proto/job/dtype.h"

typedef struct Ops Ops;
typedef struct TensorMemory TensorMemory;

typedef enum { PACKING_NONE, PACKING_MXFP4, PACKING_MXFP8, PACKING_AFFINE, PACKING_BLOCKS } PackingMode;

// How a weight is quantised. In MLX's modes a row is a little-endian stream of codes, and each group of codes has a
// scale. PACKING_BLOCKS is our own format (quant_blocks.h), and uses only `bits`.
typedef struct {
    PackingMode mode;
    int bits, group;
    DType scale_type;              // U8 exponents, or with PACKING_AFFINE a float type
    TensorMemory *scales, *biases; // [rows, cols / group]; only PACKING_AFFINE has biases
} Packing;

typedef struct {
    int rows, cols;
    DType type;
    int source;      // one more than the index of the stored tensor that this is a view of, or 0
    Packing packing; // with a mode, the type is U32, and tensor_rows is the only view that can be taken
    // The rest is for backends.
    TensorMemory *memory;
    size_t offset, stride; // bytes to the first row, and between rows
    Ops *owner;            // NULL in views and weights
} Tensor;

#define OWNED __attribute__((cleanup(tensor_free)))

// A new, uninitialised tensor, of F32 or of the given type.
Tensor tensor_new(Ops *ops, int rows, int cols);
Tensor tensor_new_typed(Ops *ops, DType type, int rows, int cols);
void tensor_free(Tensor *tensor);

// A new tensor with the same values.
Tensor tensor_copy(Ops *ops, Tensor tensor);

// Returns the tensor with its ownership, and leaves the variable absent.
Tensor tensor_move(Tensor *tensor);

// Frees what `*tensor` holds and puts `replacement` there.
void tensor_replace(Tensor *tensor, Tensor replacement);

// A read-only weight over mapped memory, which must outlive `ops`. The kernels read weights as the file stores them:
// row-major, in any float type and at any alignment. So the workers of a host share one copy, and no converted copy has
// to be built, stored or invalidated.
Tensor tensor_weight(Ops *ops, const void *mapped, DType type, int rows, int cols);

// A weight that MLX has quantised. `codes` is a U32 weight, and `biases` may be absent.
Tensor tensor_packed(Tensor codes, Tensor scales, Tensor biases, PackingMode mode, int bits);

// A weight over the output of op_quantise, mapped at a multiple of 64 bytes. Only linear layers accept it.
Tensor tensor_quantised(Ops *ops, const void *mapped, int rows, int cols, int bits);

Tensor tensor_upload(Ops *ops, const void *values, DType type, int rows, int cols);

// A column of I32 row numbers.
Tensor tensor_indices(Ops *ops, const int32_t *indices, int count);

// Copies the values out, row after row, in the tensor's own type. Gives zeros once `ops` has failed.
void tensor_download(Ops *ops, Tensor tensor, void *values);

// Passes a tensor to another worker on the same GPU without a download. tensor_lend leaves a copy on the device under
// `ticket`, which must be unguessable, and returns false where a download would do as well. One worker may borrow the
// copy. Copies that were never borrowed last until their lender recalls them.
bool tensor_lend(Ops *ops, Tensor tensor, const char *ticket, const void *lender);
Tensor tensor_borrow(Ops *ops, const char *ticket, DType type, int rows, int cols);
void tensor_recall_loans(Ops *ops, const void *lender);

Tensor tensor_rows(Tensor tensor, int first, int count);
Tensor tensor_cols(Tensor tensor, int first, int count);

// Where a view from those two starts in the whole tensor.
int tensor_first_row(Tensor view);
int tensor_first_col(Tensor view);

// A view of the first and the last of at least two rows.
Tensor tensor_ends(Tensor tensor);

// The same values under another shape; the rows must be contiguous.
Tensor tensor_reshape(Tensor tensor, int rows, int cols);

static inline bool tensor_present(Tensor tensor) {
    return tensor.cols > 0;
}
