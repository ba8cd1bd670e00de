// The result `segments` has a line of JSON for each segment of prose: its text and times for people, and for later jobs
// its key, its codes and the place of its sound. A later job takes whatever has the key that it needs, so an edited
// book costs only its changes, and has the bytes that it would have had anyway.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "proto/job/wav_header.h"
#include "proto/util/text.h"
#include "workers/models/breeze/speech/speech.h"

enum { NOTICE_BYTES = 180 };

Digest segment_key(const Speech *speech, int segment) {
    Order order = speech_order(speech, segment);
    OWNED_TEXT char *all = must_format("%s %s %" PRIu32 " %" PRIu32 " %s", speech->settings_digest.hex,
                                       order.has_voice ? speech->voice_digest.hex : "", order.stream[0],
                                       order.stream[1], speech_text(speech, segment));
    return digest_of(all, strlen(all));
}

// The list of a book that 0.1.0 began would lack its start.
static bool has_list(const Speech *speech) {
    return book_is_prose(speech->attempt->job) && !speech->is_from_0_1_0;
}

static Digest digest_of_buffer(const Buffer *buffer) {
    return digest_of(buffer->size > 0 ? buffer->bytes : "", buffer->size);
}

// Codes are stored in 16 bits, so those of a larger codebook are not stored.
static void add_codes(const Speech *speech, cJSON *line, const TokenIds *codes) {
    if (speech->sizes.codebook_size > UINT16_MAX + 1) return;
    size_t size = sizeof(uint16_t) * codes->count;
    uint16_t *packed = must_alloc(size);
    for (int i = 0; i < codes->count; i++) packed[i] = (uint16_t)codes->ids[i];
    cJSON *entry = cJSON_AddObjectToObject(line, "codes");
    json_set_text(entry, "sha256", digest_of(packed, size).hex);
    json_set_base64(entry, "data", packed, size, &speech->attempt->error);
    free(packed);
}

static bool read_codes(const Speech *speech, const cJSON *entry, TokenIds *codes) {
    const char *text = json_text(entry, "data", "");
    size_t length = strlen(text), size = 0, frame_size = sizeof(uint16_t) * speech->sizes.codebooks;
    uint16_t *packed = must_alloc(length);
    bool is_whole = sodium_base642bin((void *)packed, length, text, length, NULL, &size, NULL,
                                      sodium_base64_VARIANT_ORIGINAL) == 0 &&
                    json_text_is(entry, "sha256", digest_of(packed, size).hex) && size % frame_size == 0;
    for (size_t i = 0; is_whole && i < size / sizeof *packed; i++) {
        is_whole = packed[i] < speech->sizes.codebook_size;
        token_ids_add(codes, packed[i]);
    }
    free(packed);
    if (!is_whole) token_ids_clear(codes);
    return is_whole;
}

static void add_sound(const Speech *speech, cJSON *line, const Buffer *samples) {
    int64_t end = speech->start + (int64_t)(samples->size / sizeof(int16_t));
    json_set_number(line, "start", (double)speech->start / SAMPLE_RATE);
    json_set_number(line, "end", (double)end / SAMPLE_RATE);
    cJSON *entry = cJSON_AddObjectToObject(line, "sound");
    json_set_number(entry, "offset", (double)(sizeof(WavHeader) + sizeof(int16_t) * speech->start));
    json_set_number(entry, "size", (double)samples->size);
    json_set_number(entry, "speed", speech_params(speech)->speed);
    json_set_text(entry, "sha256", digest_of_buffer(samples).hex);
}

// If the sound is of another speed, or has been lost or damaged, the codes are decoded again.
static void read_sound(const Speech *speech, int64_t job, const cJSON *entry, Slot *slot) {
    if (json_number(entry, "speed", 0) != speech_params(speech)->speed) return;
    StoredRange range = {job, "sound", (size_t)json_whole(entry, "offset"), (size_t)json_whole(entry, "size")};
    slot->has_samples = stored_read(speech->attempt, range, &slot->samples) &&
                        json_text_is(entry, "sha256", digest_of_buffer(&slot->samples).hex);
    if (!slot->has_samples) buffer_clear(&slot->samples);
}

void segment_list_add(Speech *speech, int segment, const Buffer *samples, bool is_silent) {
    if (!has_list(speech)) return;
    const Frames *frames = &speech_slot(speech, segment)->frames;
    OWNED_JSON cJSON *line = cJSON_CreateObject();
    if (samples) {
        int chapter = speech->prose.segments[segment].chapter;
        json_set_number(line, "number", segment + 1);
        json_set_text(line, "id", speech->ids[segment].text);
        if (chapter > 0) json_set_number(line, "chapter", chapter);
        json_set_text(line, "text", speech_text(speech, segment));
        add_sound(speech, line, samples);
    }
    if (frames->status == SEGMENT_CUT) cJSON_AddTrueToObject(line, "cut");
    if (is_silent) cJSON_AddTrueToObject(line, "silent");
    json_set_text(line, "key", segment_key(speech, segment).hex);
    add_codes(speech, line, &frames->codes);
    OWNED_TEXT char *json = cJSON_PrintUnformatted(line), *text = must_format("%s\n", json);
    attempt_output(speech->attempt, "segments", text, strlen(text));
}

static void index_line(void *context, const cJSON *line, StoredRange range) {
    Speech *speech = context;
    const char *key = json_text(line, "key", "");
    if (!is_digest(key)) return;
    int count = speech->earlier_count++;
    if ((count & (count - 1)) == 0)
        speech->earlier = must_resize(speech->earlier, 2 * (size_t)count + 1, sizeof *speech->earlier);
    speech->earlier[count] = (EarlierSegment){digest_start(key), range};
}

// Of several jobs that have a segment, the latest comes first.
static int compare_earlier(const void *first, const void *second) {
    const EarlierSegment *a = first, *b = second;
    if (a->key_start != b->key_start) return a->key_start < b->key_start ? -1 : 1;
    return (a->line.job < b->line.job) - (a->line.job > b->line.job);
}

// A job that is traced or keeps its tensors needs more than codes.
void segment_list_index_earlier(Speech *speech) {
    Attempt *attempt = speech->attempt;
    if (!has_list(speech) || attempt_is_traced(attempt) || attempt->job->keep_tensors) return;
    const cJSON *jobs = stored_earlier_jobs(attempt), *job;
    cJSON_ArrayForEach (job, jobs) stored_read_lines(attempt, (int64_t)job->valuedouble, index_line, speech);
    if (speech->earlier)
        qsort(speech->earlier, (size_t)speech->earlier_count, sizeof *speech->earlier, compare_earlier);
}

static const EarlierSegment *find_earlier(const Speech *speech, uint64_t key_start) {
    int low = 0;
    for (int high = speech->earlier_count; low < high;) {
        int middle = low + (high - low) / 2;
        if (speech->earlier[middle].key_start < key_start)
            low = middle + 1;
        else
            high = middle;
    }
    return low < speech->earlier_count && speech->earlier[low].key_start == key_start ? &speech->earlier[low] : NULL;
}

// The line is checked again, since its job may have been removed or begun anew since it was indexed.
void segment_list_find_earlier(Speech *speech, int segment) {
    Digest key = segment_key(speech, segment);
    const EarlierSegment *earlier = find_earlier(speech, digest_start(key.hex));
    if (!earlier) return;
    Buffer text = {0};
    bool is_read = stored_read(speech->attempt, earlier->line, &text);
    OWNED_JSON cJSON *line = is_read ? cJSON_ParseWithLength(text.bytes, text.size) : NULL;
    buffer_clear(&text);
    Slot *slot = speech_slot(speech, segment);
    if (!json_text_is(line, "key", key.hex) || !read_codes(speech, json_get(line, "codes"), &slot->frames.codes))
        return;
    slot->frames.status = json_flag(line, "cut") ? SEGMENT_CUT : SEGMENT_ENDED;
    if (speech_outputs(speech, segment)) read_sound(speech, earlier->line.job, json_get(line, "sound"), slot);
}

typedef struct {
    Attempt *attempt;
    const char *flag;
    char *items; // those that no notice has named yet, or NULL
} Listing;

static void send_notice(Listing *listing) {
    if (listing->items) attempt_notice(listing->attempt, "%s: %s", listing->flag, listing->items);
    free(listing->items);
    listing->items = NULL;
}

static void list_line(void *context, const cJSON *line, StoredRange range) {
    (void)range;
    Listing *listing = context;
    if (!json_flag(line, listing->flag) || !json_get(line, "start")) return;
    int seconds = (int)json_number(line, "start", 0);
    OWNED_TEXT char *item = must_format("segment %d at %d:%02d:%02d", json_int(line, "number", 0), seconds / 3600,
                                        seconds / 60 % 60, seconds % 60);
    text_list_add(&listing->items, item);
    if (strlen(listing->items) > NOTICE_BYTES) send_notice(listing);
}

// They are read back from the store, so that no checkpoint grows with the book.
void segment_list_notice(Speech *speech, const char *flag) {
    Listing listing = {speech->attempt, flag, NULL};
    if (has_list(speech)) stored_read_lines(speech->attempt, stored_own_job(speech->attempt), list_line, &listing);
    send_notice(&listing);
}
