// What Breeze's roles send each other: frames and texts.
#include <stdlib.h>
#include <string.h>

#include "workers/models/breeze/pipeline.h"

void frames_send(Attempt *attempt, int number, int segment, Tensor frames, SegmentStatus status) {
    OWNED Tensor about = tensor_indices(attempt->ops, (int32_t[]){segment, (int32_t)status}, 2);
    attempt_send(attempt, ROLE_VAE, number, TENSORS({"piece", frames}, {"about", about}));
}

Tensor frames_upload(Ops *ops, const TokenIds *codes, BreezeSizes sizes) {
    return tensor_upload(ops, codes->ids, DTYPE_I32, codes->count / sizes.codebooks, sizes.codebooks);
}

void frames_download(Ops *ops, Tensor frames, TokenIds *codes) {
    int32_t *values = ops_host_alloc(ops, (size_t)frames.rows * frames.cols, sizeof(int32_t));
    if (!values) return;
    tensor_download(ops, frames, values);
    token_ids_append(codes, values, frames.rows * frames.cols);
    free(values);
}

Tensor words_upload(Ops *ops, const char *text) {
    return tensor_upload(ops, text, DTYPE_U8, (int)strlen(text), 1);
}

char *words_receive(Attempt *attempt, const char *name, int number) {
    OWNED Tensor bytes = attempt_receive(attempt, name, number, DTYPE_U8, ANY, 1);
    char *text = must_alloc((size_t)bytes.rows + 1);
    if (!attempt_failed(attempt)) tensor_download(attempt->ops, bytes, text);
    return text;
}

bool check_context(Attempt *attempt, int prompt, int voice) {
    if (prompt + voice < BREEZE_CONTEXT) return true;
    bool has_reference = ((const BreezeParams *)attempt->job->params)->reference_audio.count > 0;
    return refuse(&attempt->error,
                  "prompt takes %d positions and its voice %d more, past the model's context of %d; shorten %s", prompt,
                  voice, BREEZE_CONTEXT, has_reference || voice == 0 ? "it, or reference_audio" : "max_tokens");
}
