#include "workers/engine/logprobs.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

void logprobs_clear(Logprobs *logprobs) {
    free(logprobs->tokens);
    free(logprobs->values);
    *logprobs = (Logprobs){logprobs->is_wanted, .top = logprobs->top};
}

size_t logprobs_extend(Logprobs *logprobs, int count) {
    size_t width = (size_t)logprobs_width(logprobs), first = width * logprobs->count;
    if (count == 0) return first;
    logprobs->count += count;
    logprobs->tokens = must_resize(logprobs->tokens, width * logprobs->count, sizeof(int32_t));
    logprobs->values = must_resize(logprobs->values, width * logprobs->count, sizeof(float));
    return first;
}

// NaN if a logit is not finite.
static double log_sum_exp(const float *logits, int count) {
    float largest = -INFINITY;
    for (int i = 0; i < count; i++) {
        if (!isfinite(logits[i])) return NAN;
        if (logits[i] > largest) largest = logits[i];
    }
    double sum = 0;
    for (int i = 0; i < count; i++) sum += expf(logits[i] - largest);
    return largest + log(sum);
}

// An insertion sort that keeps only the first `top`. Of equal logits, the earlier comes first.
static void find_likeliest(int32_t *columns, int top, const float *logits, int count) {
    for (int column = 0; top > 0 && column < count; column++) {
        int place = min_int(column, top);
        for (; place > 0 && logits[columns[place - 1]] < logits[column]; place--)
            if (place < top) columns[place] = columns[place - 1];
        if (place < top) columns[place] = column;
    }
}

static bool add_row(Logprobs *logprobs, const float *logits, int count, int32_t token, int32_t first_id) {
    double normaliser = log_sum_exp(logits, count);
    if (isnan(normaliser)) return false;
    int32_t columns[1 + MAX_TOP_LOGPROBS] = {token - first_id};
    assert(columns[0] >= 0 && columns[0] < count && logprobs->top <= MAX_TOP_LOGPROBS);
    find_likeliest(columns + 1, logprobs->top, logits, count);
    size_t first = logprobs_extend(logprobs, 1);
    for (int i = 0; i < logprobs_width(logprobs); i++) {
        logprobs->tokens[first + i] = first_id + columns[i];
        logprobs->values[first + i] = (float)(logits[columns[i]] - normaliser);
    }
    return true;
}

bool logprobs_add(Ops *ops, Logprobs *logprobs, Tensor logits, const int32_t *tokens, int32_t first_id) {
    float *values = ops_host_alloc(ops, (size_t)logits.rows * logits.cols, sizeof(float));
    if (!values) return false;
    tensor_download(ops, logits, values);
    bool are_finite = true;
    for (int row = 0; row < logits.rows && are_finite; row++)
        are_finite = add_row(logprobs, values + (size_t)row * logits.cols, logits.cols, tokens[row], first_id);
    free(values);
    return are_finite;
}
