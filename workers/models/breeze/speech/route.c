#include "workers/models/breeze/speech/route.h"

#include <stdlib.h>

void route_order(Route *route, Order order, const char *text, const TokenIds *so_far, const Voice *voice) {
    Attempt *attempt = route->attempt;
    Ops *ops = attempt->ops;
    if (order.has_voice && !route->has_voice) {
        OWNED Tensor words = words_upload(ops, voice->transcript);
        OWNED Tensor frames = frames_upload(ops, &voice->codes, route->sizes);
        attempt_send(attempt, ROLE_VISION, UNNUMBERED, TENSORS({"voice_words", words}, {"voice_frames", frames}));
        route->has_voice = true;
    }
    OWNED Tensor numbers = tensor_upload(ops, &order, DTYPE_I32, ORDER_ROWS, 1), words = words_upload(ops, text);
    OWNED Tensor frames = frames_upload(ops, so_far, route->sizes);
    attempt_send(attempt, ROLE_VISION, route->orders++,
                 TENSORS({"order", numbers}, {"words", words}, {"so_far", frames}));
}

bool route_has_frames(const Route *route) {
    return attempt_has(route->attempt, "piece", route->pieces);
}

void route_receive(Route *route, FramesFinder *find, void *context, Logprobs *logprobs) {
    Attempt *attempt = route->attempt;
    int32_t about[2];
    OWNED Tensor piece = attempt_receive(attempt, "piece", route->pieces, DTYPE_I32, ANY, route->sizes.codebooks);
    if (!logprobs_receive(attempt, route->pieces, logprobs)) return;
    if (!attempt_receive_ints(attempt, "about", route->pieces++, about, COUNT_OF(about))) return;
    int segment = about[0], status = about[1];
    Frames *frames = find(context, segment);
    if (!frames || frames->status != SEGMENT_OPEN || status < SEGMENT_OPEN || status > SEGMENT_CUT) {
        fault(&attempt->error, "another worker sent frames of segment %d out of turn", segment);
        return;
    }
    frames_download(attempt->ops, piece, &frames->codes);
    frames->status = status;
}

void voice_clear(Voice *voice) {
    free(voice->transcript);
    token_ids_clear(&voice->codes);
    *voice = (Voice){0};
}
