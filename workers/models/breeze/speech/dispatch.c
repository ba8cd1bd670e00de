// Where each segment comes from: an earlier job that has made it, the attempt's own route, or an extra route.
#include <limits.h>
#include <math.h>

#include "workers/job/extras.h"
#include "workers/models/breeze/speech/speech.h"

// An extra route is given up once the attempt's own is idle, and has waited for an order this many times as long as it
// would have taken itself, and this many seconds more.
#define PATIENCE_RATIO 3.0
#define PATIENCE_SECONDS 2.0

static int window_end(const Speech *speech, int slots) {
    return min_int(speech->current + slots, speech->end);
}

static bool is_awaited(const Slot *slot) {
    return slot->is_ordered && slot->frames.status == SEGMENT_OPEN;
}

static int count_awaited(const Speech *speech, int extra) {
    int count = 0;
    for (const Slot *slot = speech->slots; slot < speech->slots + SLOTS; slot++)
        if (is_awaited(slot) && slot->extra == extra) count++;
    return count;
}

static Frames *find_ordered(void *context, int segment) {
    Speech *speech = context;
    bool is_in_window = segment >= speech->current && segment < window_end(speech, SLOTS);
    if (!is_in_window && (segment != speech->voice_segment || speech_outputs(speech, segment))) return NULL;
    Slot *slot = speech_slot(speech, segment);
    if (!slot->is_ordered || slot->extra) return NULL;
    speech->slowest_order = fmax(speech->slowest_order, now_seconds() - slot->ordered_at);
    return &slot->frames;
}

// The extra route that holds the job up for too long, or 0.
static int find_overdue(const Speech *speech) {
    const Slot *slot = &speech->slots[speech->current % SLOTS];
    double patience = PATIENCE_RATIO * speech->slowest_order + PATIENCE_SECONDS;
    bool is_overdue = is_awaited(slot) && count_awaited(speech, 0) == 0 && now_seconds() - slot->ordered_at > patience;
    return is_overdue ? slot->extra : 0;
}

static void collect(Speech *speech) {
    Attempt *attempt = speech->attempt;
    while (route_has_frames(&speech->route) && !attempt_failed(attempt))
        route_receive(&speech->route, find_ordered, speech, &speech->logprobs);
    for (int segment = speech->current; segment < window_end(speech, SLOTS); segment++) {
        Slot *slot = speech_slot(speech, segment);
        if (!is_awaited(slot) || !slot->extra) continue;
        if (extra_route_has_answer(attempt, segment)) {
            extra_route_take_answer(speech, segment);
            continue;
        }
        if (slot->extra == find_overdue(speech)) extra_give_up(attempt, slot->extra);
        if (!extra_is_usable(attempt, slot->extra)) slot->is_ordered = false;
    }
}

static void order(Speech *speech, int segment, int extra) {
    Slot *slot = speech_slot(speech, segment);
    slot->is_ordered = true;
    slot->extra = extra;
    slot->ordered_at = now_seconds();
    if (extra)
        extra_route_order(speech, extra, segment);
    else
        route_order(&speech->route, speech_order(speech, segment), speech_text(speech, segment), &slot->frames.codes,
                    &speech->voice);
}

// Whether the segment has yet to be ordered, after looking for it in earlier jobs.
static bool needs_order(Speech *speech, int segment) {
    Slot *slot = speech_slot(speech, segment);
    if (slot->is_ordered || slot->frames.status != SEGMENT_OPEN) return false;
    if (!slot->was_sought && slot->frames.codes.count == 0) segment_list_find_earlier(speech, segment);
    slot->was_sought = true;
    return slot->frames.status == SEGMENT_OPEN;
}

static void receive_reference(Speech *speech) {
    Attempt *attempt = speech->attempt;
    OWNED Tensor frames = attempt_receive(attempt, "reference", UNNUMBERED, DTYPE_I32, ANY, speech->sizes.codebooks);
    if (attempt_failed(attempt)) return;
    OWNED_IDS TokenIds codes = {0};
    frames_download(attempt->ops, frames, &codes);
    OWNED_TEXT char *transcript = prose_strip(speech_params(speech)->reference_text);
    speech_set_voice(speech, transcript, &codes);
}

// A client may send a narrator one sentence after another, so the encoder cache keeps its voice.
static void recall_narrator(Speech *speech, Frames *frames) {
    Attempt *attempt = speech->attempt;
    Digest key = segment_key(speech, NARRATOR_SEGMENT);
    OWNED Tensor cached = attempt_find_encoded(attempt, key, NULL);
    if (!tensor_present(cached)) return;
    frames_download(attempt->ops, cached, &frames->codes);
    frames->status = SEGMENT_ENDED;
}

static void remember_narrator(Speech *speech, Frames *frames) {
    Attempt *attempt = speech->attempt;
    frames->status = SEGMENT_ENDED; // as it is when it is recalled
    OWNED Tensor codes = frames_upload(attempt->ops, &frames->codes, speech->sizes);
    if (codes.rows > 0)
        attempt_keep_encoded(attempt, (EncoderOutput){segment_key(speech, NARRATOR_SEGMENT), .output = codes});
}

static void make_voice(Speech *speech) {
    int segment = speech->voice_segment;
    Slot *slot = speech_slot(speech, segment);
    if (segment == NARRATOR_SEGMENT && !slot->was_sought) recall_narrator(speech, &slot->frames);
    if (needs_order(speech, segment)) order(speech, segment, 0);
    if (slot->frames.status == SEGMENT_OPEN) return;
    speech_set_voice(speech, speech_text(speech, segment), &slot->frames.codes);
    if (speech_outputs(speech, segment)) return;
    if (segment == NARRATOR_SEGMENT) remember_narrator(speech, &slot->frames);
    segment_list_add(speech, segment, NULL, false);
    logprobs_clear(&speech->logprobs);
}

enum { ALL_ROUTES_FULL = -1 };

// The least busy route. A few more orders than a batch keep it full, and an extra route's include those that it is
// decoding. More would leave one route with work while the others are idle at the end of the book.
static int choose_route(const Speech *speech, const int *extras, int extra_count) {
    if (extra_count == 0) return 0;
    int batch = segments_at_once(speech->attempt->job);
    int own_limit = batch + batch / 4, extra_limit = batch + batch / 2;
    int best = ALL_ROUTES_FULL, fewest = INT_MAX;
    for (int i = 0; i <= extra_count; i++) {
        int route = i == 0 ? 0 : extras[i - 1], awaited = count_awaited(speech, route);
        if (awaited >= (route == 0 ? own_limit : extra_limit) || awaited >= fewest) continue;
        best = route;
        fewest = awaited;
    }
    return best;
}

bool speech_dispatch(Speech *speech) {
    Attempt *attempt = speech->attempt;
    collect(speech);
    if (speech->voice_kind == VOICE_REFERENCE && !speech->voice.transcript) receive_reference(speech);
    if (speech->voice_kind == VOICE_SEGMENT && !speech->voice.transcript) make_voice(speech);
    if (speech->voice_kind != VOICE_NONE && !speech->voice.transcript) return !attempt_failed(attempt);

    int extras[MAX_EXTRA_WORKERS], extra_count = extras_list(attempt, extras);
    for (int segment = speech->current; segment < window_end(speech, SLOTS_A_ROUTE * (1 + extra_count)); segment++) {
        if (!needs_order(speech, segment)) continue;
        bool has_begun = speech_slot(speech, segment)->frames.codes.count > 0;
        int route = has_begun ? 0 : choose_route(speech, extras, extra_count);
        if (route == ALL_ROUTES_FULL) break;
        order(speech, segment, route);
    }
    return !attempt_failed(attempt);
}

static bool has_news(const Attempt *attempt, const void *context) {
    const Speech *speech = context;
    for (int segment = speech->current; segment < window_end(speech, SLOTS); segment++) {
        const Slot *slot = &speech->slots[segment % SLOTS];
        if (is_awaited(slot) && slot->extra &&
            (extra_route_has_answer(attempt, segment) || !extra_is_usable(attempt, slot->extra)))
            return true;
    }
    return route_has_frames(&speech->route) || find_overdue(speech) != 0;
}

// A route that waits only for an extra one must not look stalled to the daemon.
bool speech_wait(Speech *speech) {
    const Slot *slot = speech_slot(speech, speech->current);
    return (is_awaited(slot) && slot->extra ? attempt_wait_timed : attempt_wait)(speech->attempt, has_news, speech);
}
