#include "workers/kernels/cpu/low_rank.h"

// From PACKED_ROWS rows on, packing panels pays. Both ways sum in the same order.
enum { PACKED_ROWS = 3, ROWS_AT_ONCE = 8 * TILE_ROWS };

static void add_product(const KernelSet *kernels, Floats sums, Floats x, int rows, Matrix up, UpPanels *panels) {
    _Alignas(CACHE_LINE) Word words[ROWS_AT_ONCE][RANK_AT_ONCE];
    for (int row = 0; row < rows; row++) kernels->to_words(words[row], floats_row(x, row), up.rows);
    if (rows < PACKED_ROWS) {
        for (int row = 0; row < rows; row++) kernels->weighted_sum(floats_row(sums, row), words[row], up, 0);
        return;
    }
    Tile tile = {.depth = ceil_div(up.rows, kernels->values_per_word), .resume = true};
    for (int col = 0; col < up.cols; col += kernels->panel_width) {
        Word *panel = panels->words + (size_t)col * tile.depth;
        tile.panel = panel;
        tile.cols = min_int(kernels->panel_width, up.cols - col);
        if (panels->source != up.data) kernels->pack_columns(panel, matrix_at(up, 0, col, up.rows, tile.cols));
        for (int row = 0; row < rows; row += TILE_ROWS) {
            tile.rows = min_int(TILE_ROWS, rows - row);
            tile.x = (Operand){words[row], RANK_AT_ONCE};
            tile.sums = floats_at(sums, row, col);
            kernels->tile(&tile);
        }
    }
    panels->source = up.data;
}

void low_rank_add(const KernelSet *kernels, Floats sums, SumsPlace place, const LowRankUpdates *updates,
                  UpPanels *panels) {
    const LowRankUpdate *run = updates->runs;
    int cols_at_once = UP_COLS_AT_ONCE / kernels->panel_width * kernels->panel_width;
    for (int start = 0; run < updates->runs + updates->count; start += run++->rows) {
        Matrix up = matrix_of(run->up);
        int end = min_int(start + run->rows, place.first_row + place.rows);
        for (int row = max_int(start, place.first_row); row < end; row += ROWS_AT_ONCE)
            for (int col = 0; col < place.cols; col += cols_at_once)
                for (int k = 0; k < up.rows; k += RANK_AT_ONCE)
                    add_product(kernels, floats_at(sums, row - place.first_row, col),
                                floats_at(floats_of(run->x), row - start, k), min_int(ROWS_AT_ONCE, end - row),
                                matrix_at(up, k, place.first_col + col, min_int(RANK_AT_ONCE, up.rows - k),
                                          min_int(cols_at_once, place.cols - col)),
                                panels);
    }
}

void low_rank_prefetch(SumsPlace place, const LowRankUpdates *updates) {
    for (const LowRankUpdate *run = updates->runs; run < updates->runs + updates->count; run++) {
        if (!tensor_present(run->up)) continue;
        Matrix up = matrix_at(matrix_of(run->up), 0, place.first_col, run->up.rows, place.cols);
        prefetch_rows(up.data, up.stride, up.rows, up.cols * dtype_size(up.type));
    }
}
