// A task's work, as formulas over its fields, from which the daemon estimates a job's time. They need only be about
// right, since the daemon corrects them by what it measures. daemon/scheduler/estimate/work.h gives their syntax.
#pragma once

#include "workers/models/family.h"

// A stack of transformer layers.
typedef struct {
    int layers;
    double parameters;
    double pair_flops;   // of attention in all the layers, for one query and one key
    double weight_bytes; // for each, if the checkpoint has quantised them; and otherwise 0
} Stack;

// `prefix` is what comes before a layer's number.
Stack stack_named(const Model *model, const char *prefix);
double parameters_named(const Model *model, const char *prefix);

// The FLOP that an autoencoder's decoder takes for a pixel, by the pixels across one position of its latent.
double decoder_pixel_flops(const Model *model, const char *prefix, int downsampling);

typedef struct {
    cJSON *json; // NULL if the model lacks the task, and then nothing is added
} TaskWork;

// `decoder` is what the task runs token by token, if anything. Jobs then share its reads.
TaskWork work_begin(cJSON *description, const char *task, const Stack *decoder);

// Each adds a term: `factor` times the formula that the format gives.
#define WORK_TERM(function) void function(TaskWork work, double factor, const char *format, ...) PRINTF_LIKE(3)
WORK_TERM(work_add_flops);       // of GEMMs that are quantised
WORK_TERM(work_add_float_flops); // of the rest
WORK_TERM(work_add_reads);       // weights that are read for a few rows at a time

// A pass of a stack over so many rows, so many times. Both are formulas.
void work_add_passes(TaskWork work, Stack stack, const char *rows, const char *passes);
// Decoding so many tokens, for each of so many sequences that share the steps.
void work_add_decoding(TaskWork work, Stack stack, const char *tokens, const char *sequences);

// The task `ask` of a language model with that head, whose prompt also has `picture_rows` for each picture.
TaskWork work_of_answer(cJSON *description, Stack language, double head_parameters, const char *picture_rows);
