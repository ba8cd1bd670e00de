#include "workers/job/checkpoint.h"

#include "proto/util/text.h"

#define PREFIX "checkpoint/"

void checkpoint_save(Attempt *attempt, double fraction, const NamedTensor *tensors) {
    Message *message = message_new(MESSAGE_CHECKPOINT);
    message_set_number(message, "fraction", fraction);
    for (; tensors->name; tensors++) {
        OWNED_TEXT char *name = must_format(PREFIX "%s", tensors->name);
        attempt_add_blob(attempt, message, name, tensors->tensor, SHAPE(tensors->tensor.rows, tensors->tensor.cols));
    }
    attempt_emit(attempt, NULL, message);
}

bool checkpoint_exists(const Attempt *attempt) {
    for (int i = 0; i < attempt->request->blob_count; i++)
        if (text_starts_with(attempt->request->blobs[i].name, PREFIX)) return true;
    return false;
}

const Blob *checkpoint_tensor(const Message *checkpoint, const char *name, DType type, int rows, int cols) {
    OWNED_TEXT char *full_name = must_format(PREFIX "%s", name);
    const Blob *blob = message_blob(checkpoint, full_name);
    bool fits = blob && blob->type == type && blob->shape.rank == 2 && (rows < 0 || blob->shape.sizes[0] == rows) &&
                (cols < 0 || blob->shape.sizes[1] == cols);
    return fits ? blob : NULL;
}

bool checkpoint_load_ids(Attempt *attempt, const char *name, int max_count, int vocabulary, TokenIds *ids) {
    if (!checkpoint_exists(attempt)) return !attempt_failed(attempt);
    const Blob *saved = checkpoint_tensor(attempt->request, name, DTYPE_I32, ANY, 1);
    if (!saved || saved->shape.sizes[0] > max_count) return checkpoint_reject(attempt);
    const int32_t *values = saved->data;
    for (int i = 0; i < saved->shape.sizes[0]; i++)
        if (values[i] < 0 || values[i] >= vocabulary) return checkpoint_reject(attempt);
    token_ids_append(ids, values, saved->shape.sizes[0]);
    return !attempt_failed(attempt);
}

bool checkpoint_reject(Attempt *attempt) {
    return fault(&attempt->error,
                 "the job's checkpoint does not fit it; `latent retry --fresh` starts it from the beginning");
}
