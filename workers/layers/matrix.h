// Small conveniences over the operations. Those that return a tensor make a new one.
#pragma once

#include "workers/kernels/ops.h"

// A view of some of a linear layer's outputs.
Linear linear_outputs(const Linear *linear, int first, int count);

// In BF16 if the matrix is, and otherwise in F32.
Tensor tensor_transposed(Ops *ops, Tensor matrix);

// Replaces an F32 tensor, which may be absent, with one that has `rows` after its own.
void tensor_append_rows(Ops *ops, Tensor *tensor, Tensor rows);

// op_linear into a new tensor.
Tensor linear_apply(Ops *ops, Tensor x, const Linear *linear, Epilogue epilogue);

// The same for rows that have adapters of their own.
Tensor linear_apply_to_batch(Ops *ops, Tensor x, const Linear *linear, const BatchAdapters *adapters);
