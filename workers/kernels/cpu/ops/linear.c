// Linear layers: converts the inputs once, and cuts each GEMM into tasks by rows and outputs. For many rows, a small
// cost model picks the grid that will end soonest on the threads at hand. Q, K and V are one round of tasks.
#include <math.h>

#include "workers/kernels/cpu/amx_kernels.h"
#include "workers/kernels/cpu/gemm.h"

enum {
    MAX_TASK_ROWS = 1152,    // bounds a task's partial sums, and the time until it can be stopped
    MAX_TASK_BLOCKS = 16,    // bounds that time where the rows are few
    MANY_ROWS = 288,         // from this many on, cutting by rows pays, however few the threads
    TASKS_PER_THREAD = 4,    // lets a thread that was held up leave work to the others
    MIN_TASK_WORK = 1 << 16, // multiplications worth handing to another thread
    // The cost model: packing a task's weights takes as long as this many more rows would, and fetching its inputs as
    // long as this many more outputs.
    PACK_COST_ROWS = 20,
    FETCH_COST_COLS = 16,
    AMX_COST_FACTOR = 4 // an estimate: its rows and outputs take less time, but packing and fetching do not
};

// One GEMM, as a grid of tasks.
typedef struct {
    Gemm gemm;
    int task_rows, col_tasks, count;
    int task_cols; // 0 if the tasks taper (see first_output)
} Grid;

// GEMMs that take the same inputs in the same form.
typedef struct {
    const Cpu *cpu;
    Floats unconverted;
    Grid grids[MAX_PROJECTIONS];
} LinearTasks;

static void convert_row(const void *context, int row, int thread) {
    const LinearTasks *tasks = context;
    const Gemm *gemm = &tasks->grids->gemm;
    const KernelSet *kernels = tasks->cpu->kernels;
    Word *words = (Word *)operand_at(gemm->x, row, 0).data;
    const float *values = floats_row(tasks->unconverted, row);
    if (gemm->mlx.mode)
        mlx_prepare_inputs(tasks->cpu, words, values, &gemm->mlx);
    else if (gemm->quant_bits)
        kernels->quant->quantise_inputs(words, values, gemm->weight.cols, gemm->quant_bits,
                                        cpu_thread_scratch(tasks->cpu, thread));
    else if (gemm->uses_dot_gemv)
        kernels->deinterleave(words, values, gemm->weight.cols);
    else if (kernels->amx)
        kernels->amx->to_words(words, values, gemm->weight.cols);
    else
        kernels->to_words(words, values, gemm->weight.cols);
}

// The words in a converted row of inputs, or 0 if the inputs need no conversion.
static int converted_words(const Cpu *cpu, const Gemm *gemm) {
    if (gemm->mlx.mode) return mlx_input_words(cpu, &gemm->mlx);
    int words = quant_row_words(gemm->weight.cols);
    if (gemm->quant_bits) return words + (int)(sizeof(QuantRowInfo) / sizeof(Word)) + words / GROUP_WORDS;
    if (cpu->kernels->amx) return amx_steps(gemm->weight.cols) * AMX_SIDE;
    return gemm_converts(cpu) || gemm->uses_dot_gemv ? gemm_words(cpu, gemm->weight.cols) : 0;
}

// Where a column of tasks starts. Tapering tasks shrink towards the end, so that the threads finish together.
static int first_output(const Cpu *cpu, const Grid *grid, int column) {
    int outputs = grid->gemm.weight.rows;
    if (grid->task_cols) return min_int(column * grid->task_cols, outputs);
    double left = 1 - (double)column / grid->col_tasks;
    return min_int(round_up((int)(outputs * (1 - left * left)), gemm_granularity(cpu, &grid->gemm)), outputs);
}

static void run_task(const void *context, int task, int thread) {
    const LinearTasks *tasks = context;
    const Grid *grid = tasks->grids;
    while (task >= grid->count) task -= grid++->count;
    int row = task / grid->col_tasks * grid->task_rows, column = task % grid->col_tasks;
    int first = first_output(tasks->cpu, grid, column), end = first_output(tasks->cpu, grid, column + 1);
    Gemm share = gemm_rows(grid->gemm, row, min_int(grid->task_rows, grid->gemm.rows - row));
    gemm_compute(tasks->cpu, &share, first, end - first, cpu_thread_scratch(tasks->cpu, thread));
}

// For few rows: each task takes a long run of weights, so that prefetching seldom starts afresh.
static void plan_runs(const Cpu *cpu, Grid *grid) {
    Gemm *gemm = &grid->gemm;
    int outputs = gemm->weight.rows, block = gemm_block_width(cpu, gemm);
    double worthwhile = (double)gemm->rows * outputs * gemm->weight.cols / MIN_TASK_WORK + 1;
    grid->task_rows = round_up(gemm->rows, TILE_ROWS);
    grid->col_tasks =
        max_int((int)fmin(worthwhile, TASKS_PER_THREAD * cpu->threads), ceil_div(outputs, MAX_TASK_BLOCKS * block));
    gemm->next_block = block;
}

// For many rows: picks the grid that ends soonest, assuming that the last thread is half a task late.
static void plan_blocks(const Cpu *cpu, Grid *grid) {
    Gemm *gemm = &grid->gemm;
    int rows = gemm->rows, granularity = gemm_granularity(cpu, gemm), min_row_tasks = ceil_div(rows, MAX_TASK_ROWS);
    int strip = gemm_uses_amx(cpu, gemm) ? AMX_STRIP : TILE_ROWS, cost = gemm_uses_amx(cpu, gemm) ? AMX_COST_FACTOR : 1;
    int max_row_tasks = min_int(min_row_tasks + TASKS_PER_THREAD * cpu->threads, ceil_div(rows, strip));
    double best = INFINITY;
    for (int cols = gemm_block_width(cpu, gemm); cols >= granularity && cols % granularity == 0; cols /= 2)
        for (int row_tasks = min_row_tasks; row_tasks <= max_row_tasks; row_tasks++) {
            int height = round_up(ceil_div(rows, row_tasks), strip), columns = ceil_div(gemm->weight.rows, cols);
            int waves = ceil_div(ceil_div(rows, height) * columns, cpu->threads);
            double time = (waves + 0.5) * (height + cost * PACK_COST_ROWS) *
                          (min_int(cols, gemm->weight.rows) + cost * FETCH_COST_COLS);
            if (time < best) {
                best = time;
                grid->task_rows = height;
                grid->task_cols = cols;
                grid->col_tasks = columns;
            }
        }
    gemm->next_block = grid->task_cols * cpu->threads;
}

static void plan(const Cpu *cpu, Grid *grid) {
    const Gemm *gemm = &grid->gemm;
    bool lacks_columns = gemm->weight.rows < 2 * cpu->threads * gemm_granularity(cpu, gemm);
    if (gemm->rows >= MANY_ROWS || (lacks_columns && gemm->rows > GEMV_BATCH_ROWS))
        plan_blocks(cpu, grid);
    else
        plan_runs(cpu, grid);
    grid->count = ceil_div(gemm->rows, grid->task_rows) * grid->col_tasks;
}

static void run_gemms(Cpu *cpu, LinearTasks *tasks, int gemms) {
    const Gemm *first = &tasks->grids->gemm;
    int count = 0, task_rows = 0, cols = first->weight.cols;
    for (Grid *grid = tasks->grids; grid < tasks->grids + gemms; grid++) {
        plan(cpu, grid);
        count += grid->count;
        task_rows = max_int(task_rows, grid->task_rows);
    }
    size_t row_bytes = round_to_cache_lines(converted_words(cpu, first) * sizeof(Word));
    size_t rotation_bytes = sizeof(float) * round_up(cols, CHUNK_INPUTS);
    int rows = first->rows;
    if (gemm_uses_amx(cpu, first)) {
        rows = round_up(rows, AMX_STRIP);
        row_bytes |= CACHE_LINE; // an odd number of lines spreads a tile's rows over the cache's sets
    }
    if (!cpu_reserve(cpu, row_bytes * rows, gemm_scratch_bytes(cpu, task_rows) + rotation_bytes)) return;
    for (int i = 0; i < gemms && row_bytes > 0; i++)
        tasks->grids[i].gemm.x = (Operand){(const Word *)cpu->shared.data, row_bytes / sizeof(Word)};
    if (row_bytes == 0 || cpu_for_rows(cpu, first->rows, cols, convert_row, tasks))
        cpu_run(cpu, count, run_task, tasks);
}

static int quant_bits(Tensor weight) {
    return weight.packing.mode == PACKING_BLOCKS ? weight.packing.bits : 0;
}

// A view of quantised weights may start inside a block.
static int skipped_rows(Tensor weight) {
    return quant_bits(weight) ? (int)(weight.offset / weight.stride % QUANT_BLOCK_ROWS) : 0;
}

static Matrix whole_blocks(Tensor weight) {
    int skipped = skipped_rows(weight);
    weight.offset -= skipped * weight.stride;
    weight.rows += skipped;
    return matrix_of(weight);
}

static bool can_fuse_gate(Tensor weight, Tensor gate) {
    return quant_bits(weight) ? quant_bits(gate) == quant_bits(weight) && skipped_rows(gate) == skipped_rows(weight)
                              : !weight.packing.mode && !gate.packing.mode;
}

// A gate that is quantised differently from its linear layer needs the inputs in another form, and so its own GEMM.
static void gate_separately(Ops *ops, Tensor out, Tensor x, const Linear *linear, Epilogue epilogue,
                            const LowRankUpdates *updates) {
    OWNED Tensor gated = tensor_new(ops, out.rows, out.cols);
    if (!ops_failed(ops))
        cpu_linear(ops, gated, x, epilogue.gate, (Epilogue){epilogue.activation, .scale = epilogue.scale},
                   updates ? updates + 1 : NULL);
    if (!ops_failed(ops))
        cpu_linear(ops, out, x, linear, (Epilogue){.scale = gated, .residual = epilogue.residual}, updates);
}

// The kernel must not depend on the batch size, or results would.
static bool suits_dot_gemv(const Cpu *cpu, Tensor weight, Tensor gate) {
    return cpu->ops.prefers_gemv && cpu->kernels->gemv_dot && !cpu->use_blas && weight.type == DTYPE_BF16 &&
           (!tensor_present(gate) || gate.type == DTYPE_BF16) && weight.cols % DOT_COLS == 0;
}

static Gemm gemm_of(const Cpu *cpu, Tensor out, Tensor x, const Linear *linear, Epilogue epilogue,
                    const LowRankUpdates *updates) {
    Linear gate = epilogue.gate ? *epilogue.gate : (Linear){0};
    if (epilogue.scale.rows == 1) epilogue.scale.stride = 0;
    return (Gemm){
        .x = {(const Word *)floats_of(x).data, floats_of(x).stride},
        .rows = x.rows,
        .weight = whole_blocks(linear->weight),
        .bias = matrix_of(linear->bias),
        .gate_weight = whole_blocks(gate.weight),
        .gate_bias = matrix_of(gate.bias),
        .mlx = mlx_matrix_of(linear->weight),
        .quant_bits = quant_bits(linear->weight),
        .skipped = skipped_rows(linear->weight),
        .uses_dot_gemv = suits_dot_gemv(cpu, linear->weight, gate.weight),
        .updates = updates,
        .activation = epilogue.activation,
        .scale = floats_of(epilogue.scale),
        .residual = floats_of(epilogue.residual),
        .out = floats_of(out),
    };
}

void cpu_linear(Ops *ops, Tensor out, Tensor x, const Linear *linear, Epilogue epilogue,
                const LowRankUpdates *updates) {
    if (epilogue.gate && !can_fuse_gate(linear->weight, epilogue.gate->weight)) {
        gate_separately(ops, out, x, linear, epilogue, updates);
        return;
    }
    Cpu *cpu = cpu_begin(ops);
    run_gemms(cpu, &(LinearTasks){cpu, floats_of(x), {{.gemm = gemm_of(cpu, out, x, linear, epilogue, updates)}}}, 1);
}

static bool share_inputs(const Gemm *a, const Gemm *b) {
    return a->quant_bits == b->quant_bits && a->uses_dot_gemv == b->uses_dot_gemv && a->mlx.mode == b->mlx.mode &&
           a->mlx.bits == b->mlx.bits && a->mlx.group == b->mlx.group;
}

void cpu_project(Ops *ops, Tensor x, const Projection *projections, int count, const LowRankUpdates *updates) {
    Cpu *cpu = cpu_begin(ops);
    for (int done = 0, taken; done < count && !ops_failed(ops); done += taken) {
        LinearTasks tasks = {cpu, .unconverted = floats_of(x)};
        for (taken = 0; done + taken < count; taken++) {
            const Projection *next = &projections[done + taken];
            tasks.grids[taken].gemm =
                gemm_of(cpu, next->out, x, next->linear, (Epilogue){0}, updates ? updates + done + taken : NULL);
            if (!share_inputs(&tasks.grids->gemm, &tasks.grids[taken].gemm)) break;
        }
        run_gemms(cpu, &tasks, taken);
    }
}
