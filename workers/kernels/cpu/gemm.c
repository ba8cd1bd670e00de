// Weights stay where their file is mapped, row-major and in their stored type, and are transposed on the fly. The
// number of input rows picks one of three paths:
//
//   large GEMM  pack a block of panels into L2, and run every row past it
//   small GEMM  pack one panel into L1, while prefetching the next panel's weights
//   GEMV        transpose in registers and never store the weights; up to 4 rows, or 16 with AVX-512
//
// Vector lanes run across outputs and each output sums its inputs in order, so all three give the same bytes. Quantised
// blocks take the same paths, with nothing to transpose, and a GEMV of up to 64 rows. The dot-product GEMV
// (simd/gemv_dot.h) and MLX's weights sum in other orders, so they serve any number of rows: the caller and the weight
// select them, and never the batch size. AMX has paths of its own (amx_gemm.c).
#include "workers/kernels/cpu/gemm.h"

#include <cblas.h>
#include <stdlib.h>

#include "workers/kernels/cpu/amx_gemm.h"

enum {
    MAX_QUANT_GEMV_ROWS = 64,
    MAX_SMALL_ROWS = 96,
    MAX_LINES_PER_TILE = 16,
    BLAS_DEPTH = 512,
    BLAS_WIDTH = 512,
    STRIP_WIDTH = 2048
};

static void compute_gemv(const Cpu *cpu, const Block *block) {
    const KernelSet *kernels = cpu->kernels;
    const Gemm *gemm = block->gemm;
    for (int side = 0; side < block->sides; side++) {
        Floats sums = floats_at(block->sums, 0, side * block->padded);
        Matrix weights = side_weights(block, side);
        if (gemm->quant_bits)
            kernels->quant->gemv_quantised(sums, gemm->x, gemm->rows, weights, gemm->quant_bits);
        else if (gemm->uses_dot_gemv)
            kernels->gemv_dot(sums, gemm->x, gemm->rows, weights);
        else
            kernels->gemv(sums, gemm->x, gemm->rows, weights, (uintptr_t)weights.data + MAX_LANES * weights.stride);
    }
    store_rows(cpu, block, block->sums, 0, gemm->rows);
}

static void compute_mlx(const Cpu *cpu, const Block *block) {
    const Gemm *gemm = block->gemm;
    MlxMatrix weights = mlx_rows(gemm->mlx, block->first, block->count);
    for (int row = 0, at_once = mlx_rows_at_once(cpu, &weights); row < gemm->rows; row += at_once) {
        int rows = min_int(at_once, gemm->rows - row);
        mlx_multiply(cpu, block->sums, operand_at(gemm->x, row, 0), rows, &weights, block->packed);
        store_rows(cpu, block, block->sums, row, rows);
    }
}

// Packs `depth` words of one panel, from word `word`.
static void pack_panel(const KernelSet *kernels, const Block *block, Word *panel, int side, int first, int word,
                       int depth) {
    Matrix weights = side_weights(block, side);
    int col = word * kernels->values_per_word;
    if (block->gemm->quant_bits)
        kernels->quant->pack_quantised(panel, weights, block->gemm->quant_bits, first, word, depth);
    else
        kernels->pack_rows(panel, matrix_at(weights, first, col, min_int(kernels->panel_width, weights.rows - first),
                                            min_int(depth * kernels->values_per_word, weights.cols - col)));
}

// The largest even share of `total` that is at most `limit`, in whole vectors.
static int even_share(int total, int limit) {
    return round_up(ceil_div(total, ceil_div(total, limit)), MAX_LANES);
}

static void compute_panel(const Cpu *cpu, const Block *block, int side, int first, Floats sums) {
    const KernelSet *kernels = cpu->kernels;
    const Gemm *gemm = block->gemm;
    Matrix weights = side_weights(block, side);
    int words = block->words, strips = ceil_div(gemm->rows, TILE_ROWS);
    int depth = PANEL_IN_CACHE_WORDS / kernels->panel_width;
    size_t panel_bytes = kernels->panel_width * weights.stride;
    Tile tile = {.cols = min_int(kernels->panel_width, weights.rows - first),
                 .panel = block->packed,
                 .ahead = (uintptr_t)weights.data + first * weights.stride + panel_bytes,
                 .ahead_step =
                     min_int(MAX_AHEAD_STEP, ceil_div((int)(panel_bytes * block->unroll_words / words), strips))};
    for (int word = 0; word < words; word += depth) {
        tile.depth = min_int(depth, words - word);
        tile.resume = word > 0;
        pack_panel(kernels, block, block->packed, side, first, word, tile.depth);
        // The strips are of equal height: a last strip of a row or two would stall on the latency of its sums.
        for (int strip = 0, row = 0; strip < strips; strip++, row += tile.rows) {
            tile.rows = ceil_div(gemm->rows - row, strips - strip);
            tile.x = operand_at(gemm->x, row, word);
            tile.sums = floats_at(sums, row, first);
            block->multiply(&tile);
            tile.ahead += tile.ahead_step * tile.depth / block->unroll_words;
        }
    }
}

static void compute_small_gemm(const Cpu *cpu, const Block *block) {
    const KernelSet *kernels = cpu->kernels;
    const Gemm *gemm = block->gemm;
    bool may_use_gemv = kernels->gemv_batch && gemm->rows <= GEMV_BATCH_ROWS && !gemm->quant_bits;
    for (int side = 0; side < block->sides; side++) {
        Matrix weights = side_weights(block, side);
        Floats sums = floats_at(block->sums, 0, side * block->padded);
        if (may_use_gemv && kernels->gemv_batch(sums, gemm->x, gemm->rows, weights)) continue;
        for (int first = 0; first < block->count; first += kernels->panel_width)
            compute_panel(cpu, block, side, first, sums);
    }
    store_rows(cpu, block, block->sums, 0, gemm->rows);
}

// Prefetches the next block's weights, a few lines before each tile, so that packing them does not wait for memory.
typedef struct {
    uintptr_t at[2]; // for each side
    int lines_per_tile;
} WeightPrefetch;

static WeightPrefetch plan_prefetch(const Block *block, int tiles) {
    WeightPrefetch next_weights = {0};
    int first = block->first + block->gemm->next_block, count = min_int(block->count, block->gemm->weight.rows - first);
    for (int side = 0; side < block->sides && count > 0; side++) {
        Matrix weights = side_weights(block, side);
        next_weights.at[side] = (uintptr_t)weights.data + block->gemm->next_block * weights.stride;
        next_weights.lines_per_tile =
            min_int((int)(count * weights.stride / CACHE_LINE / tiles) + 1, MAX_LINES_PER_TILE);
    }
    return next_weights;
}

// Runs one strip of TILE_ROWS rows past every panel of the packed block.
static void compute_strip(const Cpu *cpu, const Block *block, Tile *tile, Floats sums, Floats out,
                          WeightPrefetch *next_weights) {
    int width = cpu->kernels->panel_width, panel = 0;
    for (int side = 0; side < block->sides; side++)
        for (int first = 0; first < block->count; first += width, panel++) {
            tile->cols = min_int(width, block->count - first);
            tile->panel = block->packed + (size_t)panel * width * tile->depth;
            tile->sums = floats_at(sums, 0, side * block->padded + first);
            // Each tile fetches one row of the next strip's inputs, and the place where its own results will go.
            tile->ahead = (uintptr_t)tile->x.data + (TILE_ROWS + panel % TILE_ROWS) * tile->x.stride * sizeof(Word);
            if (out.data && side == 0)
                prefetch_rows(out.data + first, out.stride * sizeof(float), tile->rows, width * sizeof(float));
            if (tile->resume) // and the partial sums that the next strip resumes from
                prefetch_rows(floats_row(tile->sums, TILE_ROWS), sums.stride * sizeof(float), TILE_ROWS,
                              width * sizeof(float));
            for (int each = 0; each < block->sides; each++)
                for (int line = 0; line < next_weights->lines_per_tile; line++)
                    prefetch(next_weights->at[each] += CACHE_LINE);
            block->multiply(tile);
        }
}

static void compute_large_gemm(const Cpu *cpu, const Block *block) {
    const KernelSet *kernels = cpu->kernels;
    const Gemm *gemm = block->gemm;
    int words = block->words, depth = even_share(words, kernels->block_depth);
    int width = kernels->panel_width, all_cols = block->sides * block->padded;
    WeightPrefetch next_weights =
        plan_prefetch(block, ceil_div(words, depth) * ceil_div(gemm->rows, TILE_ROWS) * all_cols / width);
    Tile tile = {.ahead_step = block->unroll_words * sizeof(Word)};
    for (int word = 0; word < words; word += depth) {
        bool is_last = word + depth >= words;
        tile.depth = min_int(depth, words - word);
        tile.resume = word > 0;
        Word *panel = block->packed;
        for (int side = 0; side < block->sides; side++)
            for (int first = 0; first < block->count; first += width, panel += width * tile.depth)
                pack_panel(kernels, block, panel, side, first, word, tile.depth);
        for (int row = 0; row < gemm->rows; row += TILE_ROWS) {
            Floats sums = floats_at(block->sums, depth < words ? row : 0, 0);
            tile.rows = min_int(TILE_ROWS, gemm->rows - row);
            tile.x = operand_at(gemm->x, row, word);
            compute_strip(cpu, block, &tile, sums, is_last ? own_outputs(block, gemm->out, row) : (Floats){0},
                          &next_weights);
            if (is_last) store_rows(cpu, block, sums, row, tile.rows);
        }
    }
}

static void compute_with_blas(const Cpu *cpu, const Block *block) {
    const Gemm *gemm = block->gemm;
    float *widened = (float *)block->packed;
    for (int side = 0; side < block->sides; side++) {
        Matrix weights = side_weights(block, side);
        for (int col = 0; col < weights.cols; col += BLAS_DEPTH) {
            int depth = min_int(BLAS_DEPTH, weights.cols - col);
            for (int row = 0; row < weights.rows; row++)
                cpu_widen_row(cpu, widened + (size_t)row * depth, matrix_at(weights, 0, col, weights.rows, depth), row,
                              depth, 0);
            cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, gemm->rows, weights.rows, depth, 1,
                        (const float *)gemm->x.data + col, (int)gemm->x.stride, widened, depth, col > 0 ? 1.0F : 0.0F,
                        block->sums.data + side * block->padded, (int)block->sums.stride);
        }
    }
    store_rows(cpu, block, block->sums, 0, gemm->rows);
}

static int widest_block(const Cpu *cpu) {
    return cpu->use_blas ? BLAS_WIDTH : cpu->kernels->block_width;
}

static size_t packed_words(const Cpu *cpu) {
    return (size_t)widest_block(cpu) * (cpu->use_blas ? BLAS_DEPTH : cpu->kernels->block_depth);
}

Gemm gemm_rows(Gemm gemm, int first, int count) {
    gemm.x = operand_at(gemm.x, first, 0);
    gemm.first_row += first;
    gemm.rows = count;
    gemm.scale = floats_at(gemm.scale, first, 0);
    gemm.residual = floats_at(gemm.residual, first, 0);
    gemm.out = floats_at(gemm.out, first, 0);
    return gemm;
}

// A GEMV of one strip packs nothing, so its biases and sums take the panels' place in the scratch.
static bool is_one_strip(const Gemm *gemm) {
    return (gemm->uses_dot_gemv || gemm->quant_bits) && gemm->rows <= STRIP_ROWS;
}

int gemm_block_width(const Cpu *cpu, const Gemm *gemm) {
    return (is_one_strip(gemm) ? STRIP_WIDTH : widest_block(cpu)) / (gemm->gate_weight.data ? 2 : 1);
}

// Integer sums are exact, so a few quantised rows may take the GEMV, which keeps up with memory without expanding
// codes.
bool gemm_uses_amx(const Cpu *cpu, const Gemm *gemm) {
    return cpu->kernels->amx && !gemm->mlx.mode && (!gemm->quant_bits || gemm->rows > GEMV_ROWS);
}

static bool uses_gemv(const Cpu *cpu, const Gemm *gemm) {
    if (gemm_uses_amx(cpu, gemm)) return false;
    // With 8 bits and narrower vectors, the microkernel needs fewer instructions for each product than the GEMV.
    if (gemm->quant_bits == 8 && cpu->kernels->lanes < MAX_LANES) return gemm->rows <= 2 * GEMV_ROWS;
    if (gemm->quant_bits) return gemm->rows <= MAX_QUANT_GEMV_ROWS;
    return gemm->rows <= GEMV_ROWS || gemm->uses_dot_gemv;
}

static int padding_of(const Cpu *cpu, const Gemm *gemm) {
    if (gemm_uses_amx(cpu, gemm)) return AMX_STRIP;
    return max_int(cpu->kernels->panel_width, gemm->quant_bits ? QUANT_BLOCK_ROWS : 1);
}

int gemm_granularity(const Cpu *cpu, const Gemm *gemm) {
    return uses_gemv(cpu, gemm) ? MAX_LANES : padding_of(cpu, gemm);
}

size_t gemm_scratch_bytes(const Cpu *cpu, int rows) {
    if (cpu->kernels->amx) rows = round_up(rows, AMX_STRIP);
    return (packed_words(cpu) + (size_t)(widest_block(cpu) + MAX_LANES) * (1 + rows)) * sizeof(Word);
}

static void load_bias(const Cpu *cpu, const Block *block, int side, Matrix bias) {
    float *widened = block->biases + side * block->padded;
    int skipped = skipped_in(block), count = block->count - skipped;
    if (bias.data) bias = matrix_at(bias, 0, block->first + skipped - block->gemm->skipped, 1, count);
    cpu_widen_row(cpu, widened, bias, 0, count, 0);
}

void gemm_compute(const Cpu *cpu, const Gemm *gemm, int first, int count, void *scratch) {
    int width = gemm_block_width(cpu, gemm);
    bool is_quantised = gemm->quant_bits > 0;
    UpPanels up_panels[2];
    up_panels[0].source = up_panels[1].source = NULL;
    Block block = {
        .gemm = gemm,
        .sides = gemm->gate_weight.data ? 2 : 1,
        .words = is_quantised ? quant_row_words(gemm->weight.cols) : gemm_words(cpu, gemm->weight.cols),
        .unroll_words = is_quantised ? INT8_TILE_UNROLL / 4 : TILE_UNROLL / cpu->kernels->values_per_word,
        .multiply = is_quantised ? cpu->kernels->quant->int8_tile : cpu->kernels->tile,
        .packed = scratch,
        .up_panels = up_panels,
    };
    block.biases = (float *)scratch + (is_one_strip(gemm) ? 0 : packed_words(cpu));
    for (block.first = first; block.first < first + count; block.first += width) {
        block.count = min_int(width, first + count - block.first);
        block.padded = round_up(block.count, padding_of(cpu, gemm));
        // One more cache line spreads the rows over the cache's sets.
        block.sums = (Floats){block.biases + block.sides * width, (size_t)block.sides * block.padded + MAX_LANES};
        for (int side = 0; side < block.sides; side++)
            load_bias(cpu, &block, side, side ? gemm->gate_bias : gemm->bias);
        for (int side = 0; gemm->updates && side < block.sides; side++)
            low_rank_prefetch(place_of(&block, 0, gemm->rows), gemm->updates + side);
        if (gemm->mlx.mode)
            compute_mlx(cpu, &block);
        else if (cpu->use_blas && !is_quantised)
            compute_with_blas(cpu, &block);
        else if (gemm_uses_amx(cpu, gemm))
            amx_compute(cpu, &block);
        else if (uses_gemv(cpu, gemm))
            compute_gemv(cpu, &block);
        else if (gemm->rows <= MAX_SMALL_ROWS)
            compute_small_gemm(cpu, &block);
        else
            compute_large_gemm(cpu, &block);
    }
}
