#include "workers/layers/binding/adapter_merge.h"

#include <stdlib.h>
#include <string.h>

enum { VALUES_AT_ONCE = 1 << 20 };

typedef struct {
    const AdapterEntry *entry;
    float strength;
} Term;

// One tensor of the model, and all that changes it.
typedef struct {
    Ops *cpu;
    const StoredTensor *converted;
    Tensor base; // a vector is one row
    DType type;  // of what is made for it
    Term *terms;
    int count;
    bool keeps_pairs; // it is the weight of a linear layer
} Target;

static Tensor matrix_of(Ops *cpu, const StoredTensor *stored, int rows) {
    return tensor_weight(cpu, stored->data, stored->type, rows, (int)(shape_count(stored->shape) / rows));
}

static Tensor factor_of(Ops *cpu, const StoredTensor *stored) {
    return matrix_of(cpu, stored, stored->shape.sizes[0]);
}

// A matrix on the host that is filled a few rows at a time.
typedef struct {
    char *bytes;
    DType type;
    int rows, cols; // so far
} HostMatrix;

static HostMatrix host_matrix_new(const Target *target, int rows, int cols) {
    return (HostMatrix){ops_host_alloc(target->cpu, (size_t)rows * cols, dtype_size(target->type)), target->type, 0,
                        cols};
}

// Appends F32 rows, as rows[i, j] * multipliers[j] / (row_divisors[i] * col_divisors[j]). Each of those may be NULL.
static void append_rows(Ops *cpu, HostMatrix *matrix, Tensor rows, const float *multipliers, const float *row_divisors,
                        const float *col_divisors) {
    size_t count = (size_t)rows.rows * rows.cols;
    float *values = ops_host_alloc(cpu, count, sizeof(float));
    if (!values) return;
    tensor_download(cpu, rows, values);
    for (int i = 0; i < rows.rows; i++) {
        float *row = values + (size_t)i * rows.cols;
        for (int j = 0; multipliers && j < rows.cols; j++) row[j] *= multipliers[j];
        for (int j = 0; row_divisors && j < rows.cols; j++) row[j] /= row_divisors[matrix->rows + i];
        for (int j = 0; col_divisors && j < rows.cols; j++) row[j] /= col_divisors[j];
    }
    char *end = matrix->bytes + (size_t)matrix->rows * matrix->cols * dtype_size(matrix->type);
    if (matrix->type == DTYPE_BF16)
        narrow_to_bf16(end, values, count);
    else
        memcpy(end, values, count * sizeof(float));
    matrix->rows += rows.rows;
    free(values);
}

// Frees the matrix.
static Tensor upload(Ops *ops, HostMatrix matrix, size_t *bytes) {
    Tensor tensor =
        matrix.bytes ? tensor_upload(ops, matrix.bytes, matrix.type, matrix.rows, matrix.cols) : (Tensor){0};
    *bytes += (size_t)matrix.rows * matrix.cols * dtype_size(matrix.type);
    free(matrix.bytes);
    return tensor;
}

static Tensor scaled(Ops *cpu, Tensor matrix, float factor) {
    Tensor out = tensor_new(cpu, matrix.rows, matrix.cols);
    op_scale(cpu, out, matrix, factor);
    return out;
}

static Tensor scaled_transpose(Ops *cpu, Tensor matrix, float factor) {
    OWNED Tensor widened = scaled(cpu, matrix, factor);
    return tensor_transposed(cpu, widened);
}

static bool is_kept_pair(const Target *target, Term term) {
    return target->keeps_pairs && term.entry->a;
}

static void stack_pairs(const Target *target, WeightChange *change, Ops *ops, size_t *bytes) {
    Ops *cpu = target->cpu;
    int rank = 0;
    for (int i = 0; i < target->count; i++)
        if (is_kept_pair(target, target->terms[i])) rank += target->terms[i].entry->a->shape.sizes[0];
    if (rank == 0) return;
    HostMatrix down = host_matrix_new(target, rank, target->base.cols),
               up = host_matrix_new(target, rank, target->base.rows);
    for (const Term *term = target->terms; term < target->terms + target->count; term++) {
        if (!is_kept_pair(target, *term)) continue;
        OWNED Tensor a = scaled(cpu, factor_of(cpu, term->entry->a), 1);
        OWNED Tensor b = scaled_transpose(cpu, factor_of(cpu, term->entry->b), term->strength * term->entry->scale);
        append_rows(cpu, &down, a, target->converted->input_scales, NULL, NULL);
        append_rows(cpu, &up, b, NULL, NULL, target->converted->output_scales);
    }
    change->down = upload(ops, down, bytes);
    change->up = upload(ops, up, bytes);
}

// Adds a pair's product to some of the tensor's rows. An embedding's is the transpose of B * A.
static void add_product(Ops *cpu, Tensor rows, int first, Term term) {
    Tensor a = factor_of(cpu, term.entry->a), b = factor_of(cpu, term.entry->b);
    float factor = term.strength * term.entry->scale;
    bool is_embedding = term.entry->is_embedding;
    OWNED Tensor left = is_embedding ? scaled_transpose(cpu, tensor_cols(a, first, rows.rows), factor)
                                     : scaled(cpu, tensor_rows(b, first, rows.rows), factor);
    OWNED Tensor right = is_embedding ? scaled(cpu, b, 1) : scaled_transpose(cpu, a, 1);
    op_linear(cpu, rows, left, &(Linear){.weight = right}, (Epilogue){.residual = rows});
}

// The base's share comes first, so that one saved tensor at full strength is copied exactly.
static Tensor merge_rows(const Target *target, int first, int count) {
    Ops *cpu = target->cpu;
    float share = 1;
    for (int i = 0; i < target->count; i++) share -= target->terms[i].entry->saved ? target->terms[i].strength : 0;
    Tensor rows = scaled(cpu, tensor_rows(target->base, first, count), share);
    for (const Term *term = target->terms; term < target->terms + target->count; term++)
        if (term->entry->saved)
            op_axpy(cpu, rows, rows, tensor_rows(matrix_of(cpu, term->entry->saved, target->base.rows), first, count),
                    term->strength);
        else if (!is_kept_pair(target, *term))
            add_product(cpu, rows, first, *term);
    return rows;
}

static void replace(const Target *target, WeightChange *change, Ops *ops, size_t *bytes) {
    bool is_needed = false;
    for (int i = 0; i < target->count; i++) is_needed |= !is_kept_pair(target, target->terms[i]);
    if (!is_needed) return;
    const StoredTensor *converted = target->converted;
    bool is_vector = converted->shape.rank == 1;
    HostMatrix matrix = host_matrix_new(target, target->base.rows, target->base.cols);
    for (int first = 0, at_once = ceil_div(VALUES_AT_ONCE, matrix.cols); first < target->base.rows; first += at_once) {
        OWNED Tensor rows = merge_rows(target, first, min_int(at_once, target->base.rows - first));
        append_rows(target->cpu, &matrix, rows, converted->input_scales, is_vector ? NULL : converted->output_scales,
                    is_vector ? converted->output_scales : NULL);
    }
    change->replacement = upload(ops, matrix, bytes);
}

static Target target_of(AdapterBase base, AdapterTarget first, Term *terms) {
    const StoredTensor *stored = &base.stored->files->index.tensors[first.index];
    const StoredTensor *converted = &base.converted->tensors[first.index];
    Ops *cpu = base.stored->ops;
    bool is_vector = stored->shape.rank <= 1, is_f32 = converted->type == DTYPE_F32 && !converted->blocks;
    bool is_tied_table = base.stored->tied_source == first.index + 1 && !first.is_tied_head;
    return (Target){cpu,
                    converted,
                    stored->packed_bits ? weights_as_stored(base.stored, stored)
                                        : matrix_of(cpu, stored, is_vector ? 1 : stored->shape.sizes[0]),
                    is_vector || is_f32 || base.precision == PRECISION_F32 ? DTYPE_F32 : DTYPE_BF16,
                    terms,
                    .keeps_pairs = base.stored->multiplied[first.index] && !is_tied_table};
}

static void gather_terms(Target *target, AdapterTarget first, const WeightedAdapter *adapters, int count) {
    for (const WeightedAdapter *adapter = adapters; adapter < adapters + count; adapter++)
        for (const AdapterTarget *each = adapter->targets.targets;
             each < adapter->targets.targets + adapter->targets.count; each++)
            if (each->index == first.index && each->is_tied_head == first.is_tied_head)
                target->terms[target->count++] = (Term){each->entry, (float)adapter->strength};
}

bool adapter_merge(MergedAdapter *merged, const WeightedAdapter *adapters, int count, AdapterBase base, Error *error) {
    int tensors = base.converted->count, targets = 0;
    *merged = (MergedAdapter){{.changes = must_alloc(sizeof(WeightChange) * tensors)}, .tensor_count = tensors};
    for (int i = 0; i < count; i++) targets += adapters[i].targets.count;
    Term *terms = must_alloc(sizeof(Term) * targets);
    ops_keep_f32(base.stored->ops, true);
    for (const WeightedAdapter *adapter = adapters; adapter < adapters + count; adapter++)
        for (int i = 0; i < adapter->targets.count && !ops_failed(base.stored->ops); i++) {
            AdapterTarget each = adapter->targets.targets[i];
            WeightChange *change =
                each.is_tied_head ? &merged->adapter.tied_head : &merged->adapter.changes[each.index];
            if (tensor_present(change->replacement) || tensor_present(change->down)) continue;
            Target target = target_of(base, each, terms);
            gather_terms(&target, each, adapters, count);
            stack_pairs(&target, change, base.ops, &merged->bytes);
            replace(&target, change, base.ops, &merged->bytes);
        }
    merged->adapter.tied_source = base.stored->tied_source;
    free(terms);
    ops_finish(base.stored->ops, error);
    ops_finish(base.ops, error);
    return error->kind == ERROR_NONE;
}

static void free_change(WeightChange *change) {
    tensor_free(&change->replacement);
    tensor_free(&change->down);
    tensor_free(&change->up);
}

void merged_adapter_free(MergedAdapter *merged) {
    for (int i = 0; i < merged->tensor_count; i++) free_change(&merged->adapter.changes[i]);
    free_change(&merged->adapter.tied_head);
    free(merged->adapter.changes);
    *merged = (MergedAdapter){0};
}
