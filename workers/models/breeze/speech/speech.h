// A job's speech, as the vae role holds it. That role alone knows what has been output, so it decides which segments
// are made and where, and saves the checkpoints.
//
// Segments are made several at a time and output in order. Each keeps the slot of its number modulo SLOTS until it has
// been output, which bounds a book's memory. Without a reference each would get another voice. So one segment, the
// *voice segment*, is made before the others and is then their reference.
#pragma once

#include "workers/formats/text/segment_ids.h"
#include "workers/job/stored.h"
#include "workers/models/breeze/speech/route.h"

// A route has more slots than a batch has rows, so that the batch stays full while short segments wait behind a long
// one.
enum { SLOTS_A_ROUTE = 2 * BATCH_SEQUENCES, SLOTS = SLOTS_A_ROUTE * (1 + MAX_EXTRA_WORKERS) };

// The voice segment of a narrator, which is no part of the text.
enum { NARRATOR_SEGMENT = -1 };

// A zeroed one is free.
typedef struct {
    Frames frames;
    bool was_sought; // among the segments of earlier jobs
    bool is_ordered;
    int extra; // the extra route that has the order, or 0 for the attempt's own
    double ordered_at;
    bool has_samples; // all of them, from an extra route or an earlier job
    Buffer samples;
} Slot;

// Where an earlier job lists a segment.
typedef struct {
    uint64_t key_start;
    StoredRange line;
} EarlierSegment;

typedef struct {
    Attempt *attempt;
    BreezeSizes sizes;

    Prose prose; // the whole text
    SegmentId *ids;
    int32_t split_hash;
    int *redos;     // for each segment, how often the job asks for another sample of it
    int first, end; // the segments of the chapters to speak
    bool is_from_0_1_0;

    enum { VOICE_NONE, VOICE_REFERENCE, VOICE_SEGMENT } voice_kind;
    int voice_segment;
    Slot voice_slot; // for a voice segment that is not output
    Voice voice;     // its transcript is NULL until it is known
    Digest voice_digest, settings_digest;

    int current, output_frames; // the first segment that has not all been output, and how many of its frames have
    int64_t start;              // the samples before that segment
    int cuts, silences;         // how many segments before it were cut, and how many silent
    Slot slots[SLOTS];
    Logprobs logprobs; // a job that keeps its tensors has one segment

    Route route;
    double slowest_order; // of those that this route has served, in seconds
    EarlierSegment *earlier;
    int earlier_count;
} Speech;

// speech.c has the plan and the checkpoint.

#define OWNED_SPEECH __attribute__((cleanup(speech_free)))
void speech_free(Speech *speech);

// Fills a zeroed one from the job and its checkpoint. False if the attempt has failed.
bool speech_begin(Speech *speech, Attempt *attempt, BreezeSizes sizes);
void speech_save(Speech *speech, double fraction);

static inline const BreezeParams *speech_params(const Speech *speech) {
    return speech->attempt->job->params;
}

static inline bool speech_outputs(const Speech *speech, int segment) {
    return segment >= speech->first && segment < speech->end;
}

static inline Slot *speech_slot(Speech *speech, int segment) {
    return speech_outputs(speech, segment) ? &speech->slots[segment % SLOTS] : &speech->voice_slot;
}

static inline int slot_frames(const Slot *slot, BreezeSizes sizes) {
    return slot->frames.codes.count / sizes.codebooks;
}

void slot_clear(Slot *slot);
const char *speech_text(const Speech *speech, int segment);
Order speech_order(const Speech *speech, int segment);
void speech_set_voice(Speech *speech, const char *transcript, const TokenIds *codes);

// dispatch.c decides where each segment comes from.

// Takes in what has arrived, and fills the free slots. It may suspend the function. False if the attempt has failed.
bool speech_dispatch(Speech *speech);

// Suspends the function until there is more for speech_dispatch to do.
bool speech_wait(Speech *speech);

// segment_list.c writes the job's list of segments, and reads those of earlier jobs.

// A digest of all that the segment's codes depend on.
Digest segment_key(const Speech *speech, int segment);

// Adds a segment that has ended to the list. `samples` is NULL for one that is not output.
void segment_list_add(Speech *speech, int segment, const Buffer *samples, bool is_silent);

// Each of these suspends the function.
void segment_list_index_earlier(Speech *speech);
void segment_list_find_earlier(Speech *speech, int segment); // fills its slot, if an earlier job has made it
void segment_list_notice(Speech *speech, const char *flag);  // names the segments whose lines have that member

// extra_route.c is the part of the vae role on an extra route.

void extra_route_serve(Attempt *attempt, const Codec *codec);

// The leader's side of it. Taking fills the slot of an order that has been answered.
void extra_route_order(Speech *speech, int extra, int segment);
bool extra_route_has_answer(const Attempt *attempt, int segment);
void extra_route_take_answer(Speech *speech, int segment);
