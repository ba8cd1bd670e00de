// The state of a job's speech: its segments, its checkpoint, and the parcels of frames that advance it.
#include <stdlib.h>
#include <string.h>

#include "workers/models/breeze/pipeline.h"

// A segment under VOICE_BYTES shows too little of a voice.
enum { VOICE_BYTES = 60, VOICE_CANDIDATES = 4 };

// The rows of the checkpoint's tensor `place`, which ends with a status for each saved segment. With n of those,
// segment s has number s modulo n, and its frames are that `take`. Segments further ahead are generated again.
enum { SEGMENTS, CURRENT, OUTPUT_FRAMES, CUTS, FIRST_CUT, STATUSES };
static const char *const TAKES[] = {"take.0", "take.1", "take.2", "take.3", "take.4", "take.5", "take.6", "take.7"};
enum { SAVED_SEGMENTS = COUNT_OF(TAKES) };

// Among the first segments: the first that is long enough, or else the longest.
static int choose_voice_segment(const Prose *prose) {
    int best = 0;
    for (int i = 1; i < min_int(VOICE_CANDIDATES, prose->count) && prose->segments[best].size < VOICE_BYTES; i++)
        if (prose->segments[i].size > prose->segments[best].size) best = i;
    return best;
}

static bool restore_codes(TokenIds *codes, const Attempt *attempt, const char *name, BreezeSizes sizes) {
    const Blob *saved = checkpoint_tensor(attempt->request, name, DTYPE_I32, ANY, sizes.codebooks);
    if (!saved || saved->shape.sizes[0] > BREEZE_CONTEXT) return false;
    token_ids_append(codes, saved->data, (int)shape_count(saved->shape));
    for (int i = 0; i < codes->count; i++)
        if (codes->ids[i] < 0 || codes->ids[i] >= sizes.codebook_size) return false;
    return true;
}

static bool restore(SpeechState *speech, const Attempt *attempt) {
    const Blob *saved = checkpoint_tensor(attempt->request, "place", DTYPE_I32, ANY, 1);
    int takes = saved ? saved->shape.sizes[0] - STATUSES : 0;
    const int32_t *place = takes >= VOICE_CANDIDATES && takes <= SAVED_SEGMENTS ? saved->data : NULL;
    int count = speech->prose.count;
    if (!place || place[SEGMENTS] != count || place[CURRENT] < 0 || place[CURRENT] >= count || place[FIRST_CUT] < 0 ||
        place[FIRST_CUT] >= count)
        return false;
    for (int segment = place[CURRENT]; segment < place[CURRENT] + takes; segment++) {
        Slot *slot = speech_slot(speech, segment);
        int status = place[STATUSES + segment % takes];
        if (status < SEGMENT_OPEN || status > SEGMENT_CUT) return false;
        if (!restore_codes(&slot->codes, attempt, TAKES[segment % takes], speech->sizes)) return false;
        slot->status = status;
    }
    speech->current = place[CURRENT];
    speech->output_frames = place[OUTPUT_FRAMES];
    speech->cuts = place[CUTS];
    speech->first_cut = place[FIRST_CUT];
    return restore_codes(&speech->voice, attempt, "voice", speech->sizes) && speech->output_frames >= 0 &&
           speech->output_frames <= speech_frames(speech, speech->current);
}

bool speech_begin(SpeechState *speech, Attempt *attempt, BreezeSizes sizes) {
    const BreezeParams *params = attempt->job->params;
    speech->sizes = sizes;
    book_split(&speech->prose, attempt->job, &attempt->error);
    if (attempt->job->keep_tensors && speech->prose.count > 1)
        refuse_field(&attempt->error, "keep_tensors",
                     "tensors are kept for one segment, and this text has %d; shorten it, or set prose to false",
                     speech->prose.count);
    speech->logprobs = logprobs_begin(attempt);
    speech->has_reference = params->reference_audio.count > 0;
    speech->clones_own_voice = speech->prose.count > 1 && !speech->has_reference;
    if (speech->clones_own_voice) speech->voice_segment = choose_voice_segment(&speech->prose);
    if (checkpoint_exists(attempt) && !restore(speech, attempt)) checkpoint_reject(attempt);
    return !attempt_failed(attempt);
}

void speech_save(const SpeechState *speech, Attempt *attempt, double fraction) {
    int32_t place[STATUSES + SAVED_SEGMENTS] = {speech->prose.count, speech->current, speech->output_frames,
                                                speech->cuts, speech->first_cut};
    NamedTensor saved[SAVED_SEGMENTS + 3] = {0};
    for (int segment = speech->current; segment < speech->current + SAVED_SEGMENTS; segment++) {
        const Slot *slot = &speech->slots[segment % SLOTS];
        int take = segment % SAVED_SEGMENTS;
        place[STATUSES + take] = (int32_t)slot->status;
        saved[take] = (NamedTensor){TAKES[take], frames_upload(attempt->ops, &slot->codes, speech->sizes)};
    }
    saved[SAVED_SEGMENTS] = (NamedTensor){"voice", frames_upload(attempt->ops, &speech->voice, speech->sizes)};
    saved[SAVED_SEGMENTS + 1] = (NamedTensor){"place", tensor_indices(attempt->ops, place, COUNT_OF(place))};
    logprobs_checkpoint(attempt, fraction, saved, speech->logprobs);
    for (int i = 0; i < COUNT_OF(saved); i++) tensor_free(&saved[i].tensor);
}

void slot_clear(Slot *slot) {
    token_ids_clear(&slot->codes);
    slot->status = SEGMENT_OPEN;
}

void speech_free(SpeechState *speech) {
    prose_clear(&speech->prose);
    token_ids_clear(&speech->voice);
    logprobs_clear(&speech->logprobs);
    for (int i = 0; i < SLOTS; i++) slot_clear(&speech->slots[i]);
}

bool speech_has_ended(const SpeechState *speech, int segment) {
    if (segment >= speech->current + SLOTS) return false;
    return segment < speech->current || speech->slots[segment % SLOTS].status != SEGMENT_OPEN;
}

void speech_extend(SpeechState *speech, Ops *ops, int segment, Tensor frames, SegmentStatus status) {
    Slot *slot = speech_slot(speech, segment);
    frames_download(ops, frames, &slot->codes);
    slot->status = status;
    if (status != SEGMENT_OPEN && speech->clones_own_voice && segment == speech->voice_segment)
        token_ids_append(&speech->voice, slot->codes.ids, slot->codes.count);
}

void frames_send(Attempt *attempt, int number, int segment, Tensor frames, SegmentStatus status) {
    OWNED Tensor about = tensor_indices(attempt->ops, (int32_t[]){segment, (int32_t)status}, 2);
    attempt_send(attempt, ROLE_VAE, number, TENSORS({"piece", frames}, {"about", about}));
}

bool speech_receive_frames(SpeechState *speech, Attempt *attempt) {
    int32_t about[2];
    OWNED Tensor frames = attempt_receive(attempt, "piece", speech->parcels, DTYPE_I32, ANY, speech->sizes.codebooks);
    if (!logprobs_receive(attempt, speech->parcels, &speech->logprobs)) return false;
    if (!attempt_receive_ints(attempt, "about", speech->parcels++, about, COUNT_OF(about))) return false;
    int segment = about[0], status = about[1];
    if (segment >= min_int(speech->current + SLOTS, speech->prose.count) || speech_has_ended(speech, segment) ||
        status < SEGMENT_OPEN || status > SEGMENT_CUT)
        return fault(&attempt->error, "another worker sent frames of segment %d out of turn", segment);
    speech_extend(speech, attempt->ops, segment, frames, status);
    return !attempt_failed(attempt);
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

bool speech_check_context(const SpeechState *speech, Attempt *attempt, int prompt, int voice) {
    if (prompt + voice < BREEZE_CONTEXT) return true;
    return refuse(&attempt->error,
                  "prompt takes %d positions and its voice %d more, past the model's context of %d; shorten %s", prompt,
                  voice, BREEZE_CONTEXT, speech->clones_own_voice ? "max_tokens" : "it, or reference_audio");
}
