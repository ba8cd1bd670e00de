#include "proto/sound/tags.h"

#include <string.h>

#include "proto/util/digest.h"

// Players read and index every tag, and some fail on a large one.
enum { MAX_RECORD_BYTES = 16 << 10 };

static const cJSON *fields_of(const cJSON *job) {
    return json_get(json_get(job, "record"), "job");
}

const cJSON *job_contents(const cJSON *job) {
    const cJSON *contents = json_get(fields_of(job), "contents");
    return cJSON_GetArraySize(contents) > 0 ? contents : NULL;
}

bool chapters_add(void *chapters, const TimedSegment *segment, Error *error) {
    (void)error;
    const cJSON *first = ((cJSON *)chapters)->child;
    if (first && json_int(first->prev, "number", 0) >= segment->chapter) return true;
    cJSON *chapter = cJSON_CreateObject();
    json_set_number(chapter, "number", segment->chapter);
    json_set_number(chapter, "start", first ? segment->start : 0);
    return cJSON_AddItemToArray(chapters, chapter);
}

static char *chapter_title(const cJSON *job, int number) {
    const char *title = json_text(cJSON_GetArrayItem(job_contents(job), number - 1), "title", "");
    return *title ? must_copy(title) : must_format("Chapter %d", number);
}

void chapters_finish(cJSON *chapters, const cJSON *job, double seconds) {
    // An unfinished job's segments can be ahead of the sound that was fetched.
    while (chapters->child && json_number(chapters->child->prev, "start", 0) >= seconds)
        cJSON_Delete(cJSON_DetachItemViaPointer(chapters, chapters->child->prev));
    cJSON *chapter;
    cJSON_ArrayForEach (chapter, chapters) {
        OWNED_TEXT char *title = chapter_title(job, json_int(chapter, "number", 0));
        json_set_text(chapter, "title", title);
        json_set_number(chapter, "end", json_number(chapter->next, "start", seconds));
    }
}

// A sound gets passed on, so its record gives away no words that it does not speak: neither a voice's transcript, nor
// the rest of a book. Keeping tensors changes no result, so that is not recorded either.
static char *record_text(const cJSON *job, bool is_part) {
    if (json_flag(job, "omits_record") || !fields_of(job)) return NULL;
    OWNED_JSON cJSON *record = cJSON_Duplicate(json_get(job, "record"), true);
    cJSON *fields = (cJSON *)json_get(record, "job");
    cJSON_DeleteItemFromObjectCaseSensitive(fields, "keep_tensors");
    cJSON_DeleteItemFromObjectCaseSensitive(fields, "reference_text");
    OWNED_TEXT char *whole = cJSON_PrintUnformatted(record);
    const char *prompt = json_text(fields, "prompt", NULL);
    if (prompt && (is_part || json_get(fields, "chapters") || strlen(whole) > MAX_RECORD_BYTES)) {
        json_set_text(record, PROMPT_DIGEST, digest_of(prompt, strlen(prompt)).hex);
        cJSON_DeleteItemFromObjectCaseSensitive(fields, "prompt");
        cJSON_DeleteItemFromObjectCaseSensitive(fields, "contents");
    }
    return cJSON_PrintUnformatted(record);
}

static void set_tag(cJSON *tags, const char *name, const char *text) {
    if (text && *text) json_set_text(tags, name, text);
}

static cJSON *tags_with_title(const cJSON *job, const char *title, bool is_part) {
    cJSON *tags = cJSON_CreateObject();
    OWNED_TEXT char *record = record_text(job, is_part);
    set_tag(tags, "title", title);
    set_tag(tags, "artist", json_text(fields_of(job), "author", NULL));
    set_tag(tags, "album", json_text(fields_of(job), "title", NULL));
    set_tag(tags, "genre", job_contents(job) ? "Audiobook" : NULL);
    set_tag(tags, "record", record);
    return tags;
}

cJSON *tags_of_job(const cJSON *job, const cJSON *chapters) {
    cJSON *tags = tags_with_title(job, json_text(fields_of(job), "title", NULL), false);
    if (cJSON_GetArraySize(chapters) > 0) json_set_copy(tags, "chapters", chapters);
    return tags;
}

cJSON *tags_of_chapter(const cJSON *job, const cJSON *chapter) {
    cJSON *tags = tags_with_title(job, json_text(chapter, "title", NULL), true);
    OWNED_TEXT char *track =
        must_format("%d/%d", json_int(chapter, "number", 0), cJSON_GetArraySize(job_contents(job)));
    set_tag(tags, "track", track);
    return tags;
}

static bool append_riff_chunk(Buffer *to, const char id[4], const char *bytes, size_t size, Error *error) {
    return buffer_append(to, id, 4, error) && buffer_append(to, &(uint32_t){(uint32_t)size}, 4, error) &&
           buffer_append(to, bytes, size, error) && (size % 2 == 0 || buffer_append(to, "", 1, error));
}

bool tags_append_wav_chunk(const cJSON *tags, Buffer *chunk, Error *error) {
    static const char *const IDS[][2] = {{"title", "INAM"}, {"artist", "IART"}, {"album", "IPRD"},
                                         {"genre", "IGNR"}, {"track", "ITRK"},  {"record", "ICMT"}};
    Buffer list = {0};
    bool is_made = buffer_append(&list, "INFO", 4, error);
    for (int i = 0; i < COUNT_OF(IDS) && is_made; i++) {
        const char *text = json_text(tags, IDS[i][0], NULL);
        is_made = !text || append_riff_chunk(&list, IDS[i][1], text, strlen(text) + 1, error);
    }
    is_made = is_made && (list.size == 4 || append_riff_chunk(chunk, "LIST", list.bytes, list.size, error));
    buffer_clear(&list);
    return is_made;
}
