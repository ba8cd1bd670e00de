// An extra route makes whole segments for the leader: it generates their frames, decodes them, and returns both.
#include "workers/job/extras.h"
#include "workers/models/breeze/decoder.h"
#include "workers/models/breeze/speech/speech.h"

// Every order comes with the voice, which is small, so that the leader need not remember which routes have it.
void extra_route_order(Speech *speech, int extra, int segment) {
    Ops *ops = speech->attempt->ops;
    Order order = speech_order(speech, segment);
    OWNED Tensor numbers = tensor_upload(ops, &order, DTYPE_I32, ORDER_ROWS, 1);
    OWNED Tensor words = words_upload(ops, speech_text(speech, segment));
    OWNED Tensor voice_words = words_upload(ops, speech->voice.transcript);
    OWNED Tensor voice_frames = frames_upload(ops, &speech->voice.codes, speech->sizes);
    extra_post(
        speech->attempt, extra,
        TENSORS({"order", numbers}, {"words", words}, {"voice_words", voice_words}, {"voice_frames", voice_frames}));
}

bool extra_route_has_answer(const Attempt *attempt, int segment) {
    return attempt_has(attempt, "samples", segment);
}

void extra_route_take_answer(Speech *speech, int segment) {
    Attempt *attempt = speech->attempt;
    Slot *slot = speech_slot(speech, segment);
    int32_t status;
    OWNED Tensor frames = attempt_receive(attempt, "frames", segment, DTYPE_I32, ANY, speech->sizes.codebooks);
    OWNED Tensor samples = attempt_receive(attempt, "samples", segment, DTYPE_U8, ANY, sizeof(int16_t));
    if (!attempt_receive_ints(attempt, "status", segment, &status, 1)) return;
    size_t size = sizeof(int16_t) * samples.rows;
    slot->samples = (Buffer){ops_host_alloc(attempt->ops, size, 1), size, size};
    if (slot->samples.bytes) tensor_download(attempt->ops, samples, slot->samples.bytes);
    frames_download(attempt->ops, frames, &slot->frames.codes);
    slot->frames.status = status == SEGMENT_CUT ? SEGMENT_CUT : SEGMENT_ENDED;
    slot->has_samples = true;
}

// An order that has yet to be answered. As in the leader, a segment has the place of its number modulo SLOTS.
typedef struct {
    bool is_taken;
    int segment;
    Frames frames;
} Pending;

typedef struct {
    const Codec *codec;
    Route route;
    Pending pending[SLOTS];
} Server;

static void forward_order(Attempt *attempt, Server *server) {
    int number = server->route.orders;
    Order order;
    if (!attempt_receive_ints(attempt, "order", number, (int32_t *)&order, ORDER_ROWS)) return;
    OWNED_TEXT char *text = words_receive(attempt, "words", number);
    Voice voice = {.transcript = words_receive(attempt, "voice_words", number)};
    OWNED Tensor frames =
        attempt_receive(attempt, "voice_frames", number, DTYPE_I32, ANY, server->route.sizes.codebooks);
    if (order.segment < 0 || server->pending[order.segment % SLOTS].is_taken)
        fault(&attempt->error, "another worker ordered segment %d out of turn", order.segment);
    if (!attempt_failed(attempt)) {
        frames_download(attempt->ops, frames, &voice.codes);
        server->pending[order.segment % SLOTS] = (Pending){true, .segment = order.segment};
        route_order(&server->route, order, text, &(TokenIds){0}, &voice);
    }
    voice_clear(&voice);
}

static Frames *find_pending(void *context, int segment) {
    Pending *pending = segment >= 0 ? &((Server *)context)->pending[segment % SLOTS] : NULL;
    return pending && pending->is_taken && pending->segment == segment ? &pending->frames : NULL;
}

// The place of the first segment that has ended, or -1.
static int find_ended(const Server *server) {
    int first = -1;
    for (int i = 0; i < SLOTS; i++)
        if (server->pending[i].frames.status != SEGMENT_OPEN &&
            (first < 0 || server->pending[i].segment < server->pending[first].segment))
            first = i;
    return first;
}

static bool has_ended_segment(const Attempt *attempt, const void *server) {
    (void)attempt;
    return find_ended(server) >= 0;
}

static void answer_order(Attempt *attempt, Server *server) {
    if (!attempt_wait(attempt, has_ended_segment, server)) return;
    Ops *ops = attempt->ops;
    Pending *pending = &server->pending[find_ended(server)];
    OWNED Tensor frames = frames_upload(ops, &pending->frames.codes, server->route.sizes);
    OWNED_DECODER Decoder decoder =
        decoder_new(attempt, server->codec, ((const BreezeParams *)attempt->job->params)->speed);
    while (decoder.state.frames < frames.rows && attempt_yield(attempt))
        decoder_step(&decoder, &pending->frames.codes, frames.rows);
    decoder_finish(&decoder);
    int count = (int)(decoder.samples.size / sizeof(int16_t));
    OWNED Tensor samples = tensor_upload(ops, decoder.samples.bytes, DTYPE_U8, count, sizeof(int16_t));
    OWNED Tensor status = tensor_indices(ops, &(int32_t){(int32_t)pending->frames.status}, 1);
    extra_post_to_leader(attempt, pending->segment,
                         TENSORS({"frames", frames}, {"samples", samples}, {"status", status}));
    token_ids_clear(&pending->frames.codes);
    *pending = (Pending){0};
    attempt_yield(attempt);
}

enum { FORWARDS, RECEIVES, ANSWERS, DUTIES };

static void serve(Attempt *attempt, void *context, int duty) {
    Server *server = context;
    while (!attempt_failed(attempt)) {
        if (duty == FORWARDS) forward_order(attempt, server);
        if (duty == RECEIVES) route_receive(&server->route, find_pending, server, &(Logprobs){0});
        if (duty == ANSWERS) answer_order(attempt, server);
    }
}

void extra_route_serve(Attempt *attempt, const Codec *codec) {
    Server server = {codec, .route = {attempt, codec->sizes}};
    if (attempt_admit(attempt, 0)) attempt_in_parallel(attempt, serve, &server, DUTIES);
    for (int i = 0; i < SLOTS; i++) token_ids_clear(&server.pending[i].frames.codes);
}
