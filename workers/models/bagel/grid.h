// Pictures as grids of patches: their sizes, their order and their positions.
#pragma once

#include "workers/models/bagel/bagel.h"

typedef struct {
    int rows, cols;
} PatchGrid;

static inline int grid_count(PatchGrid grid) {
    return grid.rows * grid.cols;
}

// The grid of `patch` pixels that a picture is resized to, within the job's PART_min_size and PART_max_size.
PatchGrid grid_fit(const Attempt *attempt, const char *part, int patch, int width, int height);

// The most patches that it can have.
int grid_most(const Attempt *attempt, const char *part, int patch);

// The tokens of the picture that `imagine` draws, or the most that `edit` may.
PatchGrid grid_drawn(const Attempt *attempt);

// A map's squares of `side` as rows, each ordered (y, x, channel); and back.
Tensor grid_cut(Ops *ops, FeatureMap map, int side);
FeatureMap grid_join(Ops *ops, Tensor patches, PatchGrid grid, int side);

// A square table with a row for each place.
typedef struct {
    Tensor rows;
    int side;
} PositionTable;

PositionTable table_bind(Weights *weights, int places, int width, const char *name);

// Of the checkpoint's table of that name, which need not be bound.
int table_side(const Checkpoint *checkpoint, const char *name);

// The rows of its upper left corner.
void table_crop(Ops *ops, Tensor out, PositionTable table, PatchGrid grid);

// A parcel's [rows, columns * values] as [patches, values], and back. Taking one outside 1 to `most_side` fails.
Tensor grid_take(Attempt *attempt, const char *name, int values, int most_side, PatchGrid *grid);

static inline Tensor grid_parcel(Tensor patches, PatchGrid grid) {
    return tensor_reshape(patches, grid.rows, grid.cols * patches.cols);
}
