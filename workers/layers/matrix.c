#include "workers/layers/matrix.h"

Linear linear_outputs(const Linear *linear, int first, int count) {
    return (Linear){tensor_rows(linear->weight, first, count),
                    tensor_present(linear->bias) ? tensor_cols(linear->bias, first, count) : linear->bias};
}

Tensor linear_apply(Ops *ops, Tensor x, const Linear *linear, Epilogue epilogue) {
    Tensor out = tensor_new(ops, x.rows, linear->weight.rows);
    op_linear(ops, out, x, linear, epilogue);
    return out;
}

Tensor linear_apply_to_batch(Ops *ops, Tensor x, const Linear *linear, const BatchAdapters *adapters) {
    ops_set_batch_adapters(ops, adapters);
    Tensor out = linear_apply(ops, x, linear, (Epilogue){0});
    ops_set_batch_adapters(ops, NULL);
    return out;
}

Tensor tensor_transposed(Ops *ops, Tensor matrix) {
    OWNED Tensor widened = tensor_new(ops, matrix.rows, matrix.cols);
    Tensor transposed =
        tensor_new_typed(ops, matrix.type == DTYPE_BF16 ? DTYPE_BF16 : DTYPE_F32, matrix.cols, matrix.rows);
    op_copy(ops, widened, matrix);
    op_transpose(ops, transposed, widened);
    return transposed;
}

void tensor_append_rows(Ops *ops, Tensor *tensor, Tensor rows) {
    Tensor joined = tensor_new(ops, tensor->rows + rows.rows, rows.cols);
    if (tensor_present(*tensor)) op_copy(ops, tensor_rows(joined, 0, tensor->rows), *tensor);
    op_copy(ops, tensor_rows(joined, tensor->rows, rows.rows), rows);
    tensor_replace(tensor, joined);
}
