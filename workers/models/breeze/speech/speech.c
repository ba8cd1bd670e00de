// What a job is to speak, with which voice and draws, and how far it has come.
#include "workers/models/breeze/speech/speech.h"

#include <stdlib.h>
#include <string.h>

#include "proto/job/adapters.h"
#include "proto/util/text.h"
#include "workers/kernels/random.h"

// A segment under VOICE_BYTES shows too little of a voice.
enum { VOICE_BYTES = 60, VOICE_CANDIDATES = 4 };

// Changing this changes every narrator.
#define NARRATOR_TEXT "Good morning. Make yourself comfortable, and I will read you whatever you like."

// A checkpoint has the frames of the next few segments, and those further ahead are generated again. With n saved,
// segment s has number s modulo n among the tensors `take`, and among the statuses that end the tensor `position`.
static const char *const TAKES[] = {"take.0", "take.1", "take.2", "take.3", "take.4", "take.5", "take.6", "take.7"};
enum { SAVED_SEGMENTS = COUNT_OF(TAKES) };
enum { SPLIT, CURRENT, OUTPUT_FRAMES, CUTS, SILENCES, START_LOW, START_HIGH, IS_FROM_0_1_0, STATUSES };

// Release 0.1.0 saved `place` for `position`: the number of segments, the next three rows, an unused one, and statuses.
enum { PLACE_STATUSES = 5, PLACE_SEGMENTS = 4 };

static uint64_t hash_of_text(const char *text) {
    return digest_start(digest_of(text, strlen(text)).hex);
}

const char *speech_text(const Speech *speech, int segment) {
    return segment == NARRATOR_SEGMENT ? NARRATOR_TEXT : speech->prose.segments[segment].text;
}

// A segment's draws depend on its text and not on its place, so that editing a book changes only what was edited.
static uint64_t stream_of(const Speech *speech, int segment) {
    if (segment == NARRATOR_SEGMENT) return random_stream(hash_of_text(speech_params(speech)->narrator), RANDOM_TOKEN);
    uint64_t stream = job_sampling(speech->attempt->job, 0).stream;
    int redos = speech->redos[segment];
    if (speech->prose.count == 1 && redos == 0) return stream;
    return stream ^ split_mix(hash_of_text(speech_text(speech, segment)), (uint64_t)redos);
}

Order speech_order(const Speech *speech, int segment) {
    bool makes_voice = speech->voice_kind == VOICE_SEGMENT && segment == speech->voice_segment;
    int traced = speech_outputs(speech, speech->voice_segment) ? speech->voice_segment : speech->first;
    uint64_t stream = stream_of(speech, segment);
    return (Order){segment, .has_voice = speech->voice_kind != VOICE_NONE && !makes_voice,
                   .is_traced = segment == traced, .stream = {(uint32_t)stream, (uint32_t)(stream >> 32)}};
}

void speech_set_voice(Speech *speech, const char *transcript, const TokenIds *codes) {
    speech->voice.transcript = must_copy(transcript);
    token_ids_append(&speech->voice.codes, codes->ids, codes->count);
    Digester digester = digester_new();
    digester_add(&digester, transcript, strlen(transcript) + 1);
    if (codes->count > 0) digester_add(&digester, codes->ids, sizeof *codes->ids * codes->count);
    speech->voice_digest = digester_result(digester);
}

// Among the first segments: the first that is long enough, or else the longest.
static int choose_voice_segment(const Prose *prose) {
    int best = 0;
    for (int i = 1; i < min_int(VOICE_CANDIDATES, prose->count) && prose->segments[best].size < VOICE_BYTES; i++)
        if (prose->segments[i].size > prose->segments[best].size) best = i;
    return best;
}

static void choose_voice(Speech *speech) {
    const BreezeParams *params = speech_params(speech);
    if (params->reference_audio.count > 0) {
        speech->voice_kind = VOICE_REFERENCE;
        if (params->narrator)
            refuse_field(&speech->attempt->error, "narrator",
                         "narrator and reference_audio each give the voice; keep one");
    } else if (params->narrator || speech->prose.count > 1) {
        speech->voice_kind = VOICE_SEGMENT;
        speech->voice_segment = params->narrator ? NARRATOR_SEGMENT : choose_voice_segment(&speech->prose);
    }
}

static void choose_chapters(Speech *speech) {
    const BreezeParams *params = speech_params(speech);
    const Segment *segments = speech->prose.segments;
    speech->end = speech->prose.count;
    if (!params->contents) return;
    while (speech->first < speech->end && segments[speech->first].chapter < params->chapters.first) speech->first++;
    while (speech->end > speech->first && segments[speech->end - 1].chapter > params->chapters.last) speech->end--;
    if (speech->first == speech->end)
        refuse_field(&speech->attempt->error, "chapters", "those chapters have nothing to speak; choose others");
}

static void count_redos(Speech *speech) {
    const char *redo = speech_params(speech)->redo;
    speech->redos = must_alloc(sizeof *speech->redos * (size_t)speech->prose.count);
    OWNED_TEXT char *names = must_copy(redo ? redo : "");
    for (char *rest, *name = strtok_r(names, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
        int segment = segment_named(&speech->prose, speech->ids, name);
        if (segment < 0) {
            refuse_field(&speech->attempt->error, "redo",
                         "redo names segment %.40s, and the text has segments 1 to %d; --dry-run lists them", name,
                         speech->prose.count);
            return;
        }
        speech->redos[segment]++;
    }
}

// Another release of the sentence rules could cut the text elsewhere, and a checkpoint would then point at other words.
static int32_t hash_of_split(const Speech *speech) {
    return (int32_t)digest_start(digest_of(speech->ids, sizeof *speech->ids * (size_t)speech->prose.count).hex);
}

// A field counts unless it is listed here, so that a new one can cost a reuse and never gives a wrong one.
static Digest digest_of_settings(const Attempt *attempt) {
    static const char *const setup[] = {"fingerprint", "setup", "precision", "kernels"};
    static const char ignored[] = " prompt prose title author cover contents chapters redo seed narrator pause speed "
                                  "chunk_frames reference_audio reference_text " ADAPTERS_FIELD " ";
    const cJSON *header = attempt->request->header, *job = json_get(header, "job"), *member;
    OWNED_JSON cJSON *settings = cJSON_CreateObject();
    json_set_text(settings, "release", LATENT_VERSION);
    for (int i = 0; i < COUNT_OF(setup); i++) json_set_copy(settings, setup[i], json_get(header, setup[i]));
    cJSON_ArrayForEach (member, job)
        if (!text_lists(ignored, member->string)) json_set_copy(settings, member->string, member);
    const cJSON *adapters = json_get(header, "adapters");
    cJSON *kept = cJSON_AddArrayToObject(settings, "adapters");
    cJSON_ArrayForEach (member, adapters) {
        cJSON_AddItemToArray(kept, cJSON_CreateString(json_text(member, "fingerprint", "")));
        cJSON_AddItemToArray(kept, cJSON_CreateNumber(json_number(member, "strength", 1)));
    }
    OWNED_TEXT char *text = cJSON_PrintUnformatted(settings);
    return digest_of(text, strlen(text));
}

static bool restore_codes(TokenIds *codes, const Speech *speech, const char *name) {
    const Blob *saved = checkpoint_tensor(speech->attempt->request, name, DTYPE_I32, ANY, speech->sizes.codebooks);
    if (!saved || saved->shape.sizes[0] > BREEZE_CONTEXT) return false;
    token_ids_append(codes, saved->data, (int)shape_count(saved->shape));
    for (int i = 0; i < codes->count; i++)
        if (codes->ids[i] < 0 || codes->ids[i] >= speech->sizes.codebook_size) return false;
    return true;
}

// No checkpoint is saved before a voice segment that is not output has ended.
static bool restore_voice(Speech *speech) {
    OWNED_IDS TokenIds codes = {0};
    if (!restore_codes(&codes, speech, "voice")) return false;
    int segment = speech->voice_segment;
    if (speech->voice_kind == VOICE_SEGMENT && (segment < speech->current || !speech_outputs(speech, segment)))
        speech_set_voice(speech, speech_text(speech, segment), &codes);
    return true;
}

static bool restore_segments(Speech *speech, const int32_t *position, const int32_t *statuses, int count) {
    speech->current = position[CURRENT];
    speech->output_frames = position[OUTPUT_FRAMES];
    speech->cuts = position[CUTS];
    if (!speech_outputs(speech, speech->current)) return false;
    for (int segment = speech->current; segment < min_int(speech->current + count, speech->end); segment++) {
        Frames *frames = &speech_slot(speech, segment)->frames;
        int status = statuses[segment % count];
        if (status < SEGMENT_OPEN || status > SEGMENT_CUT) return false;
        if (!restore_codes(&frames->codes, speech, TAKES[segment % count])) return false;
        frames->status = status;
    }
    return restore_voice(speech) && speech->output_frames >= 0 &&
           speech->output_frames <= slot_frames(speech_slot(speech, speech->current), speech->sizes);
}

static const int32_t *saved_column(const Attempt *attempt, const char *name, int rows) {
    const Blob *saved = checkpoint_tensor(attempt->request, name, DTYPE_I32, rows, 1);
    return saved ? saved->data : NULL;
}

static bool restore(Speech *speech, const int32_t *position, const int32_t *place) {
    if (place)
        return place[0] == speech->prose.count &&
               restore_segments(speech, place, place + PLACE_STATUSES, PLACE_SEGMENTS);
    if (!position || position[SPLIT] != speech->split_hash) return false;
    speech->silences = position[SILENCES];
    speech->start = (int64_t)((uint64_t)(uint32_t)position[START_HIGH] << 32 | (uint32_t)position[START_LOW]);
    return speech->start >= 0 && speech->start < INT64_MAX / 4 &&
           restore_segments(speech, position, position + STATUSES, SAVED_SEGMENTS);
}

bool speech_begin(Speech *speech, Attempt *attempt, BreezeSizes sizes) {
    const Job *job = attempt->job;
    const int32_t *position = saved_column(attempt, "position", STATUSES + SAVED_SEGMENTS);
    const int32_t *place = saved_column(attempt, "place", PLACE_STATUSES + PLACE_SEGMENTS);
    speech->attempt = attempt;
    speech->sizes = sizes;
    speech->route = (Route){.attempt = attempt, .sizes = sizes};
    speech->logprobs = logprobs_begin(attempt);
    speech->is_from_0_1_0 = place || (position && position[IS_FROM_0_1_0]);
    if (!(speech->is_from_0_1_0 ? book_split_0_1_0 : book_split)(&speech->prose, job, &attempt->error)) return false;
    if (job->keep_tensors && speech->prose.count > 1)
        refuse_field(&attempt->error, "keep_tensors",
                     "tensors are kept for one segment, and this text has %d; shorten it, or set prose to false",
                     speech->prose.count);
    speech->ids = segment_ids(&speech->prose);
    speech->split_hash = hash_of_split(speech);
    speech->settings_digest = digest_of_settings(attempt);
    choose_chapters(speech);
    choose_voice(speech);
    count_redos(speech);
    speech->current = speech->first;
    if (checkpoint_exists(attempt) && !restore(speech, position, place)) checkpoint_reject(attempt);
    return logprobs_restore(attempt, ANY, &speech->logprobs);
}

void speech_save(Speech *speech, double fraction) {
    Ops *ops = speech->attempt->ops;
    int32_t position[STATUSES + SAVED_SEGMENTS] = {[SPLIT] = speech->split_hash,
                                                   [CURRENT] = speech->current,
                                                   [OUTPUT_FRAMES] = speech->output_frames,
                                                   [CUTS] = speech->cuts,
                                                   [SILENCES] = speech->silences,
                                                   [START_LOW] = (int32_t)speech->start,
                                                   [START_HIGH] = (int32_t)(speech->start >> 32),
                                                   [IS_FROM_0_1_0] = speech->is_from_0_1_0};
    NamedTensor saved[SAVED_SEGMENTS + 3] = {0};
    for (int segment = speech->current; segment < speech->current + SAVED_SEGMENTS; segment++) {
        const Frames *frames = &speech->slots[segment % SLOTS].frames;
        int take = segment % SAVED_SEGMENTS;
        position[STATUSES + take] = (int32_t)frames->status;
        saved[take] = (NamedTensor){TAKES[take], frames_upload(ops, &frames->codes, speech->sizes)};
    }
    const TokenIds *voice = speech->voice_kind == VOICE_SEGMENT ? &speech->voice.codes : &(TokenIds){0};
    saved[SAVED_SEGMENTS] = (NamedTensor){"voice", frames_upload(ops, voice, speech->sizes)};
    saved[SAVED_SEGMENTS + 1] = (NamedTensor){"position", tensor_indices(ops, position, COUNT_OF(position))};
    logprobs_checkpoint(speech->attempt, fraction, saved, speech->logprobs);
    for (int i = 0; i < COUNT_OF(saved); i++) tensor_free(&saved[i].tensor);
}

void slot_clear(Slot *slot) {
    token_ids_clear(&slot->frames.codes);
    buffer_clear(&slot->samples);
    *slot = (Slot){0};
}

void speech_free(Speech *speech) {
    prose_clear(&speech->prose);
    free(speech->ids);
    free(speech->redos);
    free(speech->earlier);
    voice_clear(&speech->voice);
    slot_clear(&speech->voice_slot);
    logprobs_clear(&speech->logprobs);
    for (int i = 0; i < SLOTS; i++) slot_clear(&speech->slots[i]);
}
