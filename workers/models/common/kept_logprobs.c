#include "workers/models/common/kept_logprobs.h"

#include <stdlib.h>
#include <string.h>

Logprobs logprobs_begin(Attempt *attempt) {
    const Job *job = attempt->job;
    if (job->top_logprobs > 0 && !job->keep_tensors)
        attempt_notice(attempt, "top_logprobs has no effect, as keep_tensors is false");
    return (Logprobs){job->keep_tensors, .top = job->top_logprobs};
}

static Tensor upload(Ops *ops, const Logprobs *logprobs, const void *values, DType type) {
    return tensor_upload(ops, values, type, logprobs->count, logprobs_width(logprobs));
}

void logprobs_checkpoint(Attempt *attempt, double fraction, const NamedTensor *tensors, Logprobs logprobs) {
    if (!logprobs.is_wanted) {
        checkpoint_save(attempt, fraction, tensors);
        return;
    }
    OWNED Tensor tokens = upload(attempt->ops, &logprobs, logprobs.tokens, DTYPE_I32);
    OWNED Tensor values = upload(attempt->ops, &logprobs, logprobs.values, DTYPE_F32);
    size_t count = 0;
    while (tensors[count].name) count++;
    NamedTensor *all = memcpy(must_alloc(sizeof *all * (count + 3)), tensors, sizeof *all * count);
    all[count] = (NamedTensor){"sampled", tokens};
    all[count + 1] = (NamedTensor){"logprobs", values};
    checkpoint_save(attempt, fraction, all);
    free(all);
}

void logprobs_checkpoint_ids(Attempt *attempt, double fraction, const char *name, const TokenIds *ids,
                             Logprobs logprobs) {
    OWNED Tensor column = tensor_indices(attempt->ops, ids->ids, ids->count);
    logprobs_checkpoint(attempt, fraction, TENSORS({name, column}), logprobs);
}

bool logprobs_restore(Attempt *attempt, int count, Logprobs *logprobs) {
    if (!logprobs->is_wanted || !checkpoint_exists(attempt)) return !attempt_failed(attempt);
    int width = logprobs_width(logprobs);
    const Blob *tokens = checkpoint_tensor(attempt->request, "sampled", DTYPE_I32, count, width);
    const Blob *values =
        tokens ? checkpoint_tensor(attempt->request, "logprobs", DTYPE_F32, tokens->shape.sizes[0], width) : NULL;
    if (!values) return checkpoint_reject(attempt);
    size_t first = logprobs_extend(logprobs, tokens->shape.sizes[0]);
    if (tokens->size > 0) {
        memcpy(logprobs->tokens + first, tokens->data, tokens->size);
        memcpy(logprobs->values + first, values->data, values->size);
    }
    return !attempt_failed(attempt);
}

void logprobs_send(Attempt *attempt, Role to, int number, Logprobs logprobs) {
    if (!logprobs.is_wanted) return;
    OWNED Tensor tokens = upload(attempt->ops, &logprobs, logprobs.tokens, DTYPE_I32);
    OWNED Tensor values = upload(attempt->ops, &logprobs, logprobs.values, DTYPE_F32);
    attempt_send(attempt, to, number, TENSORS({"sampled", tokens}, {"logprobs", values}));
}

bool logprobs_receive(Attempt *attempt, int number, Logprobs *logprobs) {
    if (!logprobs->is_wanted) return !attempt_failed(attempt);
    int width = logprobs_width(logprobs);
    OWNED Tensor tokens = attempt_receive(attempt, "sampled", number, DTYPE_I32, ANY, width);
    OWNED Tensor values = attempt_receive(attempt, "logprobs", number, DTYPE_F32, tokens.rows, width);
    if (attempt_failed(attempt) || tokens.rows == 0) return !attempt_failed(attempt);
    size_t first = logprobs_extend(logprobs, tokens.rows);
    tensor_download(attempt->ops, tokens, logprobs->tokens + first);
    tensor_download(attempt->ops, values, logprobs->values + first);
    return !attempt_failed(attempt);
}
