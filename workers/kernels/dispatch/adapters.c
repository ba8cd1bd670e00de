#include "workers/kernels/dispatch/adapters.h"

#include <assert.h>

void ops_set_adapter(Ops *ops, const Adapter *adapter) {
    ops->adapter = adapter;
}

const Adapter *ops_adapter(const Ops *ops) {
    return ops->adapter;
}

void batch_adapters_add(BatchAdapters *batch, const Adapter *adapter, int rows) {
    if (rows == 0) return;
    if (batch->count == 0 || batch->runs[batch->count - 1].adapter != adapter) {
        assert(batch->count < MAX_ADAPTED_RUNS);
        batch->runs[batch->count++] = (AdaptedRows){adapter, 0};
    }
    batch->runs[batch->count - 1].rows += rows;
}

void ops_set_batch_adapters(Ops *ops, const BatchAdapters *batch) {
    ops->batch_adapters = batch;
}

static const WeightChange *change_of(const Adapter *adapter, Tensor tensor) {
    static const WeightChange NONE;
    return adapter && tensor.source ? &adapter->changes[tensor.source - 1] : &NONE;
}

static const WeightChange *change_of_layer(const Adapter *adapter, const Linear *linear) {
    bool is_tied = adapter && adapter->tied_source && linear->weight.source == adapter->tied_source;
    return is_tied ? &adapter->tied_head : change_of(adapter, linear->weight);
}

// A view that is not quantised may have been reshaped, so its place is counted in elements.
static Tensor replaced(Tensor view, const WeightChange *change) {
    Tensor whole = change->replacement;
    if (!tensor_present(whole)) return view;
    if (view.packing.mode) return tensor_rows(whole, tensor_first_row(view), view.rows);
    return (Tensor){view.rows,
                    view.cols,
                    whole.type,
                    .memory = whole.memory,
                    .offset = view.offset / dtype_size(view.type) * dtype_size(whole.type),
                    .stride = view.stride / dtype_size(view.type) * dtype_size(whole.type)};
}

Tensor adapted(const Ops *ops, Tensor tensor) {
    assert(!ops->batch_adapters || !tensor.source);
    return replaced(tensor, change_of(ops->adapter, tensor));
}

Linear adapted_filter(const Ops *ops, const Linear *filter) {
    return (Linear){adapted(ops, filter->weight), adapted(ops, filter->bias)};
}

static Norm norm_under(const Adapter *adapter, Norm norm) {
    norm.weight = replaced(norm.weight, change_of(adapter, norm.weight));
    norm.bias = replaced(norm.bias, change_of(adapter, norm.bias));
    return norm;
}

Norm adapted_norm(const Ops *ops, const Norm *norm) {
    assert(!ops->batch_adapters);
    return norm_under(ops->adapter, *norm);
}

// Consecutive runs of an operation's rows.
typedef struct {
    const AdaptedRows *runs;
    int count, first_row, rows;
} Part;

// `only` is where a lone run is kept.
static Part all_rows(const Ops *ops, int rows, AdaptedRows *only) {
    const BatchAdapters *batch = ops->batch_adapters;
    *only = (AdaptedRows){ops->adapter, rows};
    if (!batch) return (Part){only, 1, 0, rows};
    int sum = 0;
    for (int i = 0; i < batch->count; i++) sum += batch->runs[i].rows;
    assert(sum == rows);
    return (Part){batch->runs, batch->count, 0, rows};
}

// The runs that follow `before`: just one if the operation is split, and else all that are left.
static Part next_part(Part all, Part before, bool is_split) {
    const AdaptedRows *first = before.runs ? before.runs + before.count : all.runs;
    int first_row = before.first_row + before.rows;
    if (is_split && first_row < all.rows) return (Part){first, 1, first_row, first->rows};
    return (Part){first, (int)(all.runs + all.count - first), first_row, all.rows - first_row};
}

// A tensor that is absent, or is one row to be broadcast, stays as it is.
static Tensor rows_in(Part part, Tensor tensor) {
    return tensor.rows > 1 ? tensor_rows(tensor, part.first_row, part.rows) : tensor;
}

static bool is_replaced(const Adapter *adapter, Tensor tensor) {
    return tensor_present(change_of(adapter, tensor)->replacement);
}

static bool changes_norm(const Adapter *adapter, const Norm *norm) {
    return is_replaced(adapter, norm->weight) || is_replaced(adapter, norm->bias);
}

bool adapters_change_norm(const Ops *ops, const Norm *norm) {
    if (!norm) return false;
    const BatchAdapters *batch = ops->batch_adapters;
    if (!batch) return changes_norm(ops->adapter, norm);
    for (int i = 0; i < batch->count; i++)
        if (changes_norm(batch->runs[i].adapter, norm)) return true;
    return false;
}

bool has_adapters(const Ops *ops) {
    const BatchAdapters *batch = ops->batch_adapters;
    if (!batch) return ops->adapter != NULL;
    for (int i = 0; i < batch->count; i++)
        if (batch->runs[i].adapter) return true;
    return false;
}

void norm_with_adapters(Ops *ops, Tensor out, Tensor x, const Norm *norm, Modulation modulation) {
    AdaptedRows only;
    Part all = all_rows(ops, x.rows, &only), part = {0};
    bool is_split = adapters_change_norm(ops, norm);
    while ((part = next_part(all, part, is_split)).rows > 0 && !ops_failed(ops)) {
        Norm own = norm_under(part.runs->adapter, *norm);
        ops->backend->norm(ops, rows_in(part, out), rows_in(part, x), &own,
                           (Modulation){rows_in(part, modulation.shift), rows_in(part, modulation.scale)});
    }
}

// Linear layers that take one input: Q, K and V, or a layer and its gate.
typedef struct {
    const Linear *base[MAX_PROJECTIONS];
    int count;
    // For the part of the rows that is being multiplied.
    Linear adapted[MAX_PROJECTIONS];
    LowRankUpdates updates[MAX_PROJECTIONS];
} Layers;

// Rows can share a GEMM only if they have the same weights.
static bool replaces_any(Part all, const Layers *layers) {
    for (const AdaptedRows *run = all.runs; run < all.runs + all.count; run++)
        for (int i = 0; i < layers->count; i++)
            if (tensor_present(change_of_layer(run->adapter, layers->base[i])->replacement) ||
                is_replaced(run->adapter, layers->base[i]->bias))
                return true;
    return false;
}

static int widest_rank(Part part, const Layers *layers) {
    int widest = 0;
    for (const AdaptedRows *run = part.runs; run < part.runs + part.count; run++) {
        int sum = 0;
        for (int i = 0; i < layers->count; i++) sum += change_of_layer(run->adapter, layers->base[i])->down.rows;
        widest = max_int(widest, sum);
    }
    return widest;
}

// Computes x * A^T for one run's rows into `reduced`, and adds the run to each layer's updates.
static void project_down(Ops *ops, Layers *layers, const Adapter *adapter, Tensor reduced, Tensor x) {
    Linear downs[MAX_PROJECTIONS];
    Projection projections[MAX_PROJECTIONS];
    int count = 0, col = 0;
    for (int i = 0; i < layers->count; i++) {
        Tensor weight = layers->base[i]->weight;
        const WeightChange *change = change_of_layer(adapter, layers->base[i]);
        LowRankUpdate *update = &layers->updates[i].runs[layers->updates[i].count++];
        *update = (LowRankUpdate){.rows = x.rows};
        if (!tensor_present(change->down)) continue;
        assert(change->down.cols == x.cols);
        update->x = tensor_cols(reduced, col, change->down.rows);
        update->up = tensor_cols(change->up, tensor_first_row(weight), weight.rows);
        downs[count] = (Linear){.weight = change->down};
        projections[count] = (Projection){update->x, &downs[count]};
        count++;
        col += change->down.rows;
        ops->flops += 2.0 * x.rows * change->down.rows * (weight.cols + weight.rows);
    }
    if (count > 0 && !ops_failed(ops)) ops->backend->project(ops, x, projections, count, NULL);
}

// Readies the layers for a part's rows. Returns the tensor that their updates point into, which is absent if there are
// none.
static Tensor adapt_layers(Ops *ops, Layers *layers, Part part, Tensor x) {
    for (int i = 0; i < layers->count; i++) {
        const Linear *base = layers->base[i];
        layers->adapted[i] = (Linear){replaced(base->weight, change_of_layer(part.runs->adapter, base)),
                                      replaced(base->bias, change_of(part.runs->adapter, base->bias))};
        layers->updates[i].count = 0;
    }
    int rank = widest_rank(part, layers);
    if (rank == 0) return (Tensor){0};
    Tensor reduced = tensor_new(ops, part.rows, rank);
    for (int i = 0, row = 0; i < part.count; row += part.runs[i++].rows)
        project_down(ops, layers, part.runs[i].adapter, tensor_rows(reduced, row, part.runs[i].rows),
                     tensor_rows(x, part.first_row + row, part.runs[i].rows));
    return reduced;
}

void linear_with_adapters(Ops *ops, Tensor out, Tensor x, const Linear *linear, Epilogue epilogue) {
    Layers layers; // too large to zero for every GEMV
    layers.base[0] = linear;
    layers.base[1] = epilogue.gate;
    layers.count = epilogue.gate ? 2 : 1;
    AdaptedRows only;
    Part all = all_rows(ops, x.rows, &only), part = {0};
    for (bool is_split = replaces_any(all, &layers); (part = next_part(all, part, is_split)).rows > 0;) {
        OWNED Tensor reduced = adapt_layers(ops, &layers, part, x);
        if (ops_failed(ops)) return;
        Epilogue own = {epilogue.activation, epilogue.gate ? &layers.adapted[1] : NULL,
                        rows_in(part, replaced(epilogue.scale, change_of(part.runs->adapter, epilogue.scale))),
                        rows_in(part, epilogue.residual)};
        ops->backend->linear(ops, rows_in(part, out), rows_in(part, x), layers.adapted, own,
                             tensor_present(reduced) ? layers.updates : NULL);
    }
}

void project_with_adapters(Ops *ops, Tensor x, const Projection *projections, int count) {
    Layers layers;
    layers.count = count;
    for (int i = 0; i < count; i++) layers.base[i] = projections[i].linear;
    AdaptedRows only;
    Part all = all_rows(ops, x.rows, &only), part = {0};
    for (bool is_split = replaces_any(all, &layers); (part = next_part(all, part, is_split)).rows > 0;) {
        OWNED Tensor reduced = adapt_layers(ops, &layers, part, x);
        if (ops_failed(ops)) return;
        Projection own[MAX_PROJECTIONS];
        for (int i = 0; i < count; i++) own[i] = (Projection){rows_in(part, projections[i].out), &layers.adapted[i]};
        ops->backend->project(ops, rows_in(part, x), own, count, tensor_present(reduced) ? layers.updates : NULL);
    }
}
