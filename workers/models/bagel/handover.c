#include "workers/models/bagel/handover.h"

#include <stdlib.h>

// Half of a link's window, so that one frame is on its way while the next is made.
enum { FRAME_BYTES = 8 << 20 };

void sender_step(Sender *sender, Attempt *attempt, const KvCache *cache) {
    Tensor row = kv_cache_positions(cache, 0, 1);
    size_t row_bytes = (size_t)row.rows * row.cols * dtype_size(row.type);
    int rows = min_int(max_int(1, (int)((FRAME_BYTES - sizeof(int32_t)) / row_bytes)), sender->end - sender->next);
    OWNED Tensor branches = tensor_indices(attempt->ops, &sender->branches, 1);
    OWNED_TEXT char *frame_name = must_format("frame.%d", sender->frames);
    OWNED_TEXT char *branches_name = must_format("branches.%d", sender->frames++);
    NamedTensor parcel[] = {{frame_name, kv_cache_positions(cache, sender->next, rows)}, {branches_name, branches}};
    attempt_send(attempt, "head", 0, parcel, COUNT_OF(parcel));
    sender->next += rows;
}

void sender_finish(Attempt *attempt, const int32_t positions[BRANCH_COUNT], const TokenIds *thought) {
    OWNED Tensor next = tensor_indices(attempt->ops, positions, BRANCH_COUNT);
    OWNED Tensor ids = tensor_indices(attempt->ops, thought->ids, thought->count);
    attempt_send(attempt, "head", 0, (NamedTensor[]){{"positions", next}, {"thought", ids}}, 2);
}

static bool has_frame(const Receiver *receiver, const Attempt *attempt) {
    OWNED_TEXT char *name = must_format("frame.%d", receiver->frame_count);
    return attempt_has(attempt, name);
}

bool receiver_has_parcel(const Receiver *receiver, const Attempt *attempt) {
    return has_frame(receiver, attempt) || attempt_has(attempt, "positions");
}

static void append(Tensor **list, int *count, Tensor tensor) {
    *list = must_resize(*list, (size_t)*count + 1, sizeof(Tensor));
    (*list)[(*count)++] = tensor;
}

static void take_frame(Receiver *receiver, Attempt *attempt, const Transformer *transformer) {
    OWNED_TEXT char *frame_name = must_format("frame.%d", receiver->frame_count);
    OWNED_TEXT char *branches_name = must_format("branches.%d", receiver->frame_count);
    Tensor frame = attempt_take(attempt, frame_name, ops_cache_type(attempt->ops), kv_cache_heads(transformer), ANY);
    append(&receiver->frames, &receiver->frame_count, frame);
    OWNED Tensor mask = attempt_take(attempt, branches_name, DTYPE_I32, 1, 1);
    if (frame.cols % transformer->head_size != 0) fault(&attempt->error, "another worker sent a frame with half a row");
    if (attempt_failed(attempt)) return;
    int32_t branches;
    tensor_download(attempt->ops, mask, &branches);
    for (int i = 0; i < BRANCH_COUNT; i++)
        if (branches >> i & 1)
            append(&receiver->contexts[i].pieces, &receiver->contexts[i].count, tensor_rows(frame, 0, frame.rows));
}

void receiver_take(Receiver *receiver, Attempt *attempt, const Transformer *transformer) {
    while (has_frame(receiver, attempt)) take_frame(receiver, attempt, transformer);
    if (!attempt_has(attempt, "positions")) return;
    OWNED Tensor next = attempt_take(attempt, "positions", DTYPE_I32, BRANCH_COUNT, 1);
    receiver->thought = attempt_take(attempt, "thought", DTYPE_I32, ANY, 1);
    if (attempt_failed(attempt)) return;
    int32_t positions[BRANCH_COUNT];
    tensor_download(attempt->ops, next, positions);
    for (int i = 0; i < BRANCH_COUNT; i++) receiver->contexts[i].position = positions[i];
    receiver->is_complete = true;
}

void receiver_clear(Receiver *receiver) {
    for (int i = 0; i < receiver->frame_count; i++) tensor_free(&receiver->frames[i]);
    for (int i = 0; i < BRANCH_COUNT; i++) free(receiver->contexts[i].pieces);
    free(receiver->frames);
    tensor_free(&receiver->thought);
    *receiver = (Receiver){0};
}

bool receiver_is_like_full(const Receiver *receiver, Branch branch) {
    const Context *context = &receiver->contexts[branch], *full = &receiver->contexts[BRANCH_FULL];
    if (branch == BRANCH_FULL || context->count != full->count) return false;
    for (int i = 0; i < full->count; i++)
        if (context->pieces[i].memory != full->pieces[i].memory) return false;
    return true;
}
