#include "workers/models/common/work.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// An answer's length is not known beforehand. Its prompt has a token for about four bytes, and a template around them.
#define ANSWER_TOKENS "min(max_tokens, 200)"
#define PROMPT_TOKENS "30 + (prompt + messages) / 4"

Stack stack_named(const Model *model, const char *prefix) {
    const TensorIndex *index = &model->files->index;
    Stack stack = {.parameters = parameters_named(model, prefix)};
    int width = 0;
    for (const StoredTensor *tensor = index->tensors; tensor < index->tensors + index->count; tensor++) {
        if (!text_starts_with(tensor->name, prefix)) continue;
        stack.layers = max_int(stack.layers, (int)strtol(tensor->name + strlen(prefix), NULL, 10) % (1 << 20) + 1);
        if (tensor->shape.rank == 1 && strstr(tensor->name, "norm")) width = max_int(width, tensor->shape.sizes[0]);
        if (tensor->packed_bits) stack.weight_bytes = (tensor->packed_bits + 0.5) / 8; // with its share of a scale
    }
    stack.pair_flops = 4.0 * stack.layers * width;
    return stack;
}

double parameters_named(const Model *model, const char *prefix) {
    return (double)weight_files_parameters(model->files, prefix);
}

// The shares are those of the published LDM decoders, after Winograd's saving.
double decoder_pixel_flops(const Model *model, const char *prefix, int downsampling) {
    return parameters_named(model, prefix) / max_int(downsampling, 1);
}

TaskWork work_begin(cJSON *description, const char *task, const Stack *decoder) {
    cJSON *entry = (cJSON *)json_get(json_get(description, "tasks"), task);
    if (!entry) return (TaskWork){0};
    cJSON *json = cJSON_AddObjectToObject(entry, "work");
    OWNED_TEXT char *shape =
        must_format("%s-%.0f", json_text(description, "family", ""), json_number(description, "bytes", 0));
    json_set_text(json, "shape", shape);
    if (decoder) cJSON_AddTrueToObject(json, "shares_reads");
    if (decoder && decoder->weight_bytes > 0) json_set_number(json, "weight_bytes", decoder->weight_bytes);
    return (TaskWork){json};
}

static void add_term(TaskWork work, const char *name, double factor, const char *format, va_list arguments) {
    char term[1024];
    if (!work.json || vsnprintf(term, sizeof term, format, arguments) >= (int)sizeof term) return;
    const char *earlier = json_text(work.json, name, NULL);
    OWNED_TEXT char *sum = must_format("%s%s%.3g * (%s)", earlier ? earlier : "", earlier ? " + " : "", factor, term);
    json_set_text(work.json, name, sum);
}

#define DEFINE_TERM(function, name)                                        \
    void function(TaskWork work, double factor, const char *format, ...) { \
        va_list arguments;                                                 \
        va_start(arguments, format);                                       \
        add_term(work, name, factor, format, arguments);                   \
        va_end(arguments);                                                 \
    }

DEFINE_TERM(work_add_flops, "flops")
DEFINE_TERM(work_add_float_flops, "float_flops")
DEFINE_TERM(work_add_reads, "reads")

void work_add_passes(TaskWork work, Stack stack, const char *rows, const char *passes) {
    work_add_flops(work, 2 * stack.parameters, "(%s) * (%s)", rows, passes);
    work_add_float_flops(work, stack.pair_flops, "(%s) * (%s) * (%s)", rows, rows, passes);
}

void work_add_decoding(TaskWork work, Stack stack, const char *tokens, const char *sequences) {
    work_add_reads(work, stack.parameters, "%s", tokens);
    work_add_flops(work, 2 * stack.parameters, "(%s) * (%s)", tokens, sequences);
    work_add_float_flops(work, stack.pair_flops, "(%s) * (%s) * (%s)", tokens, tokens, sequences);
}

TaskWork work_of_answer(cJSON *description, Stack language, double head_parameters, const char *picture_rows) {
    TaskWork work = work_begin(description, "ask", &language);
    OWNED_TEXT char *rows = must_format(PROMPT_TOKENS " + images * (%s)", picture_rows);
    work_add_passes(work, language, rows, "1");
    language.parameters += head_parameters;
    work_add_decoding(work, language, ANSWER_TOKENS, "1");
    return work;
}
