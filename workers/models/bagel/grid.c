#include "workers/models/bagel/grid.h"

#include <math.h>
#include <stdlib.h>

#define MOST_PIXELS 1806336.0

static int limit_of(const Attempt *attempt, const char *part, const char *which) {
    OWNED_TEXT char *field = must_format("%s_%s_size", part, which);
    return json_int(attempt->job, field, 0);
}

// Both roundings are half to even.
static void snap(double sides[2], double scale, int patch) {
    for (int i = 0; i < 2; i++) sides[i] = fmax(patch, patch * rint(rint(sides[i] * scale) / patch));
}

PatchGrid grid_fit(const Attempt *attempt, const char *part, int patch, int width, int height) {
    double sides[] = {height, width}, most = limit_of(attempt, part, "max"), least = limit_of(attempt, part, "min");
    snap(sides, fmax(fmin(most / max_int(width, height), 1), least / min_int(width, height)), patch);
    // Upstream takes no square root here, and its models were trained so.
    if (sides[0] * sides[1] > MOST_PIXELS) snap(sides, MOST_PIXELS / (sides[0] * sides[1]), patch);
    if (fmax(sides[0], sides[1]) > most) snap(sides, most / fmax(sides[0], sides[1]), patch);
    return (PatchGrid){(int)sides[0] / patch, (int)sides[1] / patch};
}

int grid_most(const Attempt *attempt, const char *part, int patch) {
    int side = limit_of(attempt, part, "max") / patch;
    return side * side;
}

PatchGrid grid_drawn(const Attempt *attempt) {
    int most = limit_of(attempt, "vae", "max");
    return (PatchGrid){json_int(attempt->job, "height", most) / BAGEL_TOKEN_PIXELS,
                       json_int(attempt->job, "width", most) / BAGEL_TOKEN_PIXELS};
}

// For each line of each patch, its number among the map's runs of `side` pixels.
static Tensor line_order(Ops *ops, PatchGrid grid, int side) {
    int count = grid_count(grid) * side;
    int32_t *lines = ops_host_alloc(ops, (size_t)count, sizeof(int32_t));
    for (int i = 0; lines && i < count; i++)
        lines[i] = (i / side / grid.cols * side + i % side) * grid.cols + i / side % grid.cols;
    Tensor order = tensor_indices(ops, lines, count);
    free(lines);
    return order;
}

Tensor grid_cut(Ops *ops, FeatureMap map, int side) {
    PatchGrid grid = {map.height / side, map.width / side};
    OWNED Tensor order = line_order(ops, grid, side);
    int line = side * map.values.cols;
    Tensor patches = tensor_new(ops, grid_count(grid), side * line);
    op_gather(ops, tensor_reshape(patches, order.rows, line), tensor_reshape(map.values, order.rows, line), order);
    return patches;
}

FeatureMap grid_join(Ops *ops, Tensor patches, PatchGrid grid, int side) {
    OWNED Tensor order = line_order(ops, grid, side);
    int line = patches.cols / side;
    FeatureMap map = {tensor_new(ops, order.rows * side, line / side), grid.rows * side, grid.cols * side};
    op_scatter(ops, tensor_reshape(map.values, order.rows, line), tensor_reshape(patches, order.rows, line), order);
    return map;
}

int table_side(const Checkpoint *checkpoint, const char *name) {
    const StoredTensor *stored = tensor_index_find(&checkpoint->index, name);
    return stored && stored->shape.rank == 2 ? max_int(1, (int)sqrt(stored->shape.sizes[0])) : 1;
}

PositionTable table_bind(Weights *weights, int places, int width, const char *name) {
    PositionTable table = {weights_tensor(weights, SHAPE(places, width), "%s", name),
                           table_side(weights->checkpoint, name)};
    if (table.side * table.side != table.rows.rows)
        refuse(&weights->error, "tensor %s has %d rows, which do not make a square", name, table.rows.rows);
    return table;
}

void table_crop(Ops *ops, Tensor out, PositionTable table, PatchGrid grid) {
    for (int row = 0; row < grid.rows; row++)
        op_copy(ops, tensor_rows(out, row * grid.cols, grid.cols),
                tensor_rows(table.rows, row * table.side, grid.cols));
}

Tensor grid_take(Attempt *attempt, const char *name, int values, int most_side, PatchGrid *grid) {
    OWNED Tensor parcel = attempt_take(attempt, name, DTYPE_F32, ANY, ANY);
    *grid = (PatchGrid){parcel.rows, parcel.cols / values};
    if (parcel.rows == 0 || parcel.cols % values != 0 || max_int(grid->rows, grid->cols) > most_side)
        fault(&attempt->error, "another worker sent tensor %s, which is not a grid of this job's", name);
    if (attempt_failed(attempt)) return (Tensor){0};
    return tensor_copy(attempt->ops, tensor_reshape(parcel, grid_count(*grid), values));
}
