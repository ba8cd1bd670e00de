// Binds a model's tensors by name, checking their shapes. No weight is read or copied.
//
//     Linear up = weights_linear(weights, ANY, width, "blocks.%d.fc1", i);
//     Linear down = weights_linear(weights, width, up.weight.rows, "blocks.%d.fc2", i);
//
// The first fault sticks in `error` and binding goes on with tensors that have only a shape, so that one pass finds all
// that is missing.
#pragma once

#include "proto/util/json.h"
#include "workers/formats/weights/weight_files.h"
#include "workers/layers/binding/arena.h"
#include "workers/layers/matrix.h"

// A size that the tensor itself decides.
enum { ANY = -1 };

typedef struct {
    const WeightFiles *files;
    Ops *ops;
    Arena *arena; // lasts as long as what is bound; the caller sets it before binding
    // A flag for each tensor of the files.
    bool *bound;              // bound, or ignored on purpose
    bool *used;               // bound
    bool *read;               // bound since the caller last cleared these, as it does between components
    bool *multiplied;         // the weight of a linear layer
    bool *rearranged;         // copied into another form as the component loads, where no adapter reaches it
    int tied_source;          // of the embeddings that serve as the head too, or 0
    cJSON *missing;           // the names of the tensors that were not found
    size_t bytes, parameters; // bound so far
    // The component's language model, if it has one (calibration.h). It is in the arena.
    const struct Expert *experts;
    int expert_count;
    Error error;
} Weights;

Weights weights_begin(const WeightFiles *files, Ops *ops);
void weights_end(Weights *weights);

// Zeroed memory and a text, both in the arena.
void *weights_alloc(Weights *weights, int count, size_t size);
const char *weights_format(Weights *weights, const char *format, ...) PRINTF_LIKE(2);

bool weights_has(const Weights *weights, const char *format, ...) PRINTF_LIKE(2);
bool weights_inherits(const Weights *weights, const char *name); // from a base model

// One more than the largest N among tensors called PREFIX.N.*, and at least 1.
int weights_count(const Weights *weights, const char *format, ...) PRINTF_LIKE(2);

// The size of one axis of a tensor, without binding it. It is 1 for a missing tensor, which binding will report.
int weights_size(const Weights *weights, int axis, const char *name);

// As a matrix: the last axis gives the columns, except that a filter [O, I, H, W] becomes [O, I * H * W].
Tensor weights_tensor(Weights *weights, Shape shape, const char *format, ...) PRINTF_LIKE(3);

// NAME.weight, which may be quantised, as may the weight of any linear layer below.
Tensor weights_table(Weights *weights, int rows, int cols, const char *format, ...) PRINTF_LIKE(4);

// A table that has been bound, as its file has it, even if there is a converted copy.
Tensor weights_as_stored(const Weights *weights, const StoredTensor *stored);

// The stored tensor that a bound one, or a view of it, comes from.
StoredTensor *weights_source(const Weights *weights, Tensor bound);

// The same view as its file has it, for the ops of these weights. An absent tensor stays absent.
Tensor weights_rebind(const Weights *weights, Tensor bound);

// A filter along time, [O, I, taps], as [O, I * taps].
Linear weights_taps(Weights *weights, int outputs, int inputs, int taps, bool biased, const char *format, ...)
    PRINTF_LIKE(6);

// NAME.weight and NAME.bias.
Linear weights_linear(Weights *weights, int outputs, int inputs, const char *format, ...) PRINTF_LIKE(4);
Linear weights_filter(Weights *weights, int outputs, int inputs, int side, const char *format, ...) PRINTF_LIKE(5);
Norm weights_norm(Weights *weights, int channels, float epsilon, const char *format, ...) PRINTF_LIKE(4);

// NAME.weight, and NAME.bias only if there is one.
Linear weights_linear_maybe_biased(Weights *weights, int outputs, int inputs, const char *format, ...) PRINTF_LIKE(4);
Norm weights_rms_norm(Weights *weights, int channels, float epsilon, const char *format, ...) PRINTF_LIKE(4);

// NAME.weight alone.
Linear weights_matrix(Weights *weights, int outputs, int inputs, const char *format, ...) PRINTF_LIKE(4);

// A tied head: a linear layer over a table that is bound already. `table` is its whole name.
Linear weights_tied(Weights *weights, const char *table);

void weights_mark_rearranged(Weights *weights, Tensor bound);

// Whether it is a table or a counter that a module saves and nobody trains, or the loss of an autoencoder.
bool is_saved_buffer(const char *name);

// Account for tensors that a published checkpoint holds but nothing reads.
void weights_ignore(Weights *weights, const char *name);
void weights_ignore_all(Weights *weights, const char *prefix);

// False for a listing that gives only names.
bool weights_have_shapes(const Weights *weights);
