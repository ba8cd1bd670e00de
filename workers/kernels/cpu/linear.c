// Linear layers: cuts a product into tasks.
#include <math.h>

#include "workers/kernels/cpu/product.h"

enum {
    MAX_TASK_ROWS = 1152,   // bounds a task's partial sums, and the time until it can be stopped
    MAX_TASK_BLOCKS = 16,   // bounds that time too, where the rows are few
    MIN_TASK_ROWS = 144,    // below this, packing the weights again costs more than another task gains
    TASKS_PER_THREAD = 4,   // lets a thread that was held up leave work to the others
    MIN_TASK_WORK = 1 << 16 // multiplications worth handing to another thread
};

typedef struct {
    const Cpu *cpu;
    Product product;
    Floats unconverted;
    int task_rows, col_tasks;
    int task_cols; // 0 if they taper
} LinearTasks;

static void convert_row(const void *context, int row, int thread) {
    const LinearTasks *tasks = context;
    Word *words = (Word *)operand_at(tasks->product.x, row, 0).data;
    const float *values = floats_row(tasks->unconverted, row);
    if (tasks->product.packed.mode)
        packed_arrange(tasks->cpu, words, values, &tasks->product.packed);
    else if (tasks->product.band_bits)
        tasks->cpu->kernels->bands->to_bytes(words, values, tasks->product.weight.cols, tasks->product.band_bits,
                                             cpu_thread_scratch(tasks->cpu, thread));
    else if (tasks->product.by_steps)
        tasks->cpu->kernels->to_halves(words, values, tasks->product.weight.cols);
    else
        tasks->cpu->kernels->to_words(words, values, tasks->product.weight.cols);
}

// 0 if the inputs serve as they are.
static int converted_words(const Cpu *cpu, const Product *product) {
    if (product->packed.mode) return packed_input_words(cpu, &product->packed);
    int words = byte_words(product->weight.cols);
    if (product->band_bits) return words + (int)(sizeof(ByteFacts) / sizeof(Word)) + words / GROUP_WORDS;
    return product_converts(cpu) || product->by_steps ? product_words(cpu, product->weight.cols) : 0;
}

// Where a column of tasks starts. Tapering ones shrink towards the end, so that the threads finish together.
static int first_output(const LinearTasks *tasks, int column) {
    int outputs = tasks->product.weight.rows;
    if (tasks->task_cols) return min_int(column * tasks->task_cols, outputs);
    double left = 1 - (double)column / tasks->col_tasks;
    return min_int(round_up((int)(outputs * (1 - left * left)), product_grain(tasks->cpu, &tasks->product)), outputs);
}

static void run_task(const void *context, int task, int thread) {
    const LinearTasks *tasks = context;
    int row = task / tasks->col_tasks * tasks->task_rows, column = task % tasks->col_tasks;
    int first = first_output(tasks, column), end = first_output(tasks, column + 1);
    Product share = product_rows(tasks->product, row, min_int(tasks->task_rows, tasks->product.rows - row));
    product_compute(tasks->cpu, &share, first, end - first, cpu_thread_scratch(tasks->cpu, thread));
}

// Returns the number of tasks.
static int plan(LinearTasks *tasks) {
    const Cpu *cpu = tasks->cpu;
    Product *product = &tasks->product;
    int rows = product->rows, outputs = product->weight.rows, block = product_block_width(cpu, product);
    int wanted = TASKS_PER_THREAD * cpu->threads, row_tasks = ceil_div(rows, MAX_TASK_ROWS);
    if (rows < 2 * MIN_TASK_ROWS) {
        // Long runs of weights, so that prefetching seldom starts afresh.
        int worthwhile = (int)fmin((double)rows * outputs * product->weight.cols / MIN_TASK_WORK + 1, wanted);
        tasks->col_tasks = max_int(worthwhile, ceil_div(outputs, MAX_TASK_BLOCKS * block));
        product->next_block = block;
    } else {
        tasks->task_cols = block;
        tasks->col_tasks = ceil_div(outputs, block);
        product->next_block = block * cpu->threads;
        // Few tasks must also come out even, or a thread idles through the last one.
        for (int count; (count = row_tasks * tasks->col_tasks) < 4 * wanted; row_tasks++)
            if ((count >= wanted && count % cpu->threads == 0) || rows / (row_tasks + 1) < MIN_TASK_ROWS) break;
    }
    tasks->task_rows = round_up(ceil_div(rows, row_tasks), TILE_ROWS);
    return ceil_div(rows, tasks->task_rows) * tasks->col_tasks;
}

static int band_bits(Tensor weight) {
    return weight.packing.mode == PACKING_BANDS ? weight.packing.bits : 0;
}

// A view of banded weights may start inside a band.
static int skipped_rows(Tensor weight) {
    return band_bits(weight) ? (int)(weight.offset / weight.stride % BAND_ROWS) : 0;
}

static Matrix whole_bands(Tensor weight) {
    int skipped = skipped_rows(weight);
    weight.offset -= skipped * weight.stride;
    weight.rows += skipped;
    return matrix_of(weight);
}

static bool go_together(Tensor weight, Tensor gate) {
    return band_bits(weight) ? band_bits(gate) == band_bits(weight) && skipped_rows(gate) == skipped_rows(weight)
                             : !weight.packing.mode && !gate.packing.mode;
}

// The two sides may be packed in different ways, and so need their inputs in different orders.
static void gate_separately(Ops *ops, Tensor out, Tensor x, const Linear *linear, Epilogue epilogue) {
    OWNED Tensor gated = tensor_new(ops, out.rows, out.cols);
    if (!ops_failed(ops))
        cpu_linear(ops, gated, x, epilogue.gate, (Epilogue){epilogue.activation, .scale = epilogue.scale});
    if (!ops_failed(ops)) cpu_linear(ops, out, x, linear, (Epilogue){.scale = gated, .residual = epilogue.residual});
}

// The rows have no say, or a result would depend on its company.
static bool goes_by_steps(const Cpu *cpu, Tensor weight, Tensor gate) {
    return cpu->ops.favours_steps && cpu->kernels->stream_steps && !cpu->use_blas && weight.type == DTYPE_BF16 &&
           (!tensor_present(gate) || gate.type == DTYPE_BF16) && weight.cols % STEP_COLS == 0;
}

void cpu_linear(Ops *ops, Tensor out, Tensor x, const Linear *linear, Epilogue epilogue) {
    if (epilogue.gate && !go_together(linear->weight, epilogue.gate->weight)) {
        gate_separately(ops, out, x, linear, epilogue);
        return;
    }
    if (epilogue.scale.rows == 1) epilogue.scale.stride = 0;
    Cpu *cpu = cpu_begin(ops);
    Linear gate = epilogue.gate ? *epilogue.gate : (Linear){0};
    LinearTasks tasks = {.cpu = cpu, .unconverted = floats_of(x)};
    tasks.product = (Product){
        .x = {(const Word *)tasks.unconverted.data, tasks.unconverted.stride},
        .rows = x.rows,
        .weight = whole_bands(linear->weight),
        .bias = matrix_of(linear->bias),
        .gate_weight = whole_bands(gate.weight),
        .gate_bias = matrix_of(gate.bias),
        .packed = packed_matrix_of(linear->weight),
        .band_bits = band_bits(linear->weight),
        .skipped = skipped_rows(linear->weight),
        .by_steps = goes_by_steps(cpu, linear->weight, gate.weight),
        .activation = epilogue.activation,
        .scale = floats_of(epilogue.scale),
        .residual = floats_of(epilogue.residual),
        .out = floats_of(out),
    };
    int count = plan(&tasks);
    size_t row_bytes = whole_lines(converted_words(cpu, &tasks.product) * sizeof(Word));
    size_t turning_bytes = sizeof(float) * round_up(x.cols, CHUNK_INPUTS);
    if (!cpu_reserve(cpu, row_bytes * x.rows, product_scratch_bytes(cpu, tasks.task_rows) + turning_bytes)) return;
    if (row_bytes > 0) {
        tasks.product.x = (Operand){(const Word *)cpu->shared.data, row_bytes / sizeof(Word)};
        if (!cpu_for_rows(cpu, x.rows, x.cols, convert_row, &tasks)) return;
    }
    cpu_run(cpu, count, run_task, &tasks);
}
