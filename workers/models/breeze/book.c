// A job's text as segments, chapter by chapter.
#include <stdlib.h>
#include <string.h>

#include "workers/formats/image/picture_file.h"
#include "workers/formats/text/prose_0_1_0.h"
#include "workers/formats/text/segment_ids.h"
#include "workers/formats/text/segmenter.h"
#include "workers/models/breeze/pipeline.h"

// A text of up to this many bytes fits the default max_tokens.
enum { WHOLE_BYTES = 1000 };

bool book_is_prose(const Job *job) {
    const BreezeParams *params = job->params;
    return params->prose.is_given ? params->prose.value : params->contents || strlen(job->prompt) > WHOLE_BYTES;
}

static bool check_has_words(const Prose *prose, Error *error) {
    if (prose->count == 0) refuse_field(error, "prompt", "prompt has nothing to speak; give it some words");
    return error->kind == ERROR_NONE;
}

static void add_unchanged(Prose *prose, const char *text) {
    OWNED_TEXT char *stripped = prose_strip(text);
    if (*stripped) prose_add_whole(prose, text);
}

static void add_chapter(Prose *prose, const char *text, size_t size, int chapter, Error *error) {
    int first = prose->count;
    OWNED_TEXT char *composed = normalise_nfc(text, size, error);
    if (composed) prose_add_split(prose, composed, error);
    for (int i = first; i < prose->count; i++) prose->segments[i].chapter = chapter;
}

static void add_chapters(Prose *prose, const char *text, const cJSON *contents, Error *error) {
    int size = (int)strlen(text), chapter = 0;
    for (const cJSON *entry = contents->child; entry && error->kind == ERROR_NONE; entry = entry->next) {
        int start = json_int(entry, "start", 0), end = json_int(entry->next, "start", size);
        add_chapter(prose, text + start, (size_t)(end - start), ++chapter, error);
    }
}

// The cover is used only when the sound is saved, which may be hours later. One role has its bytes.
static bool check_cover(InputFiles cover, Error *error) {
    int width, height;
    return cover.count == 0 || !cover.files->bytes || picture_file_size(*cover.files, &width, &height) ||
           refuse_field(error, "cover", "%s cannot be read as a picture; give a JPEG or PNG file", cover.files->name);
}

bool book_split(Prose *prose, const Job *job, Error *error) {
    const BreezeParams *params = job->params;
    if (!check_cover(params->cover, error)) return false;
    if (params->contents && !book_is_prose(job))
        return refuse_field(error, "contents", "only prose has chapters; leave out contents, or set prose to true");
    if (params->contents)
        add_chapters(prose, job->prompt, params->contents, error);
    else if (book_is_prose(job))
        add_chapter(prose, job->prompt, strlen(job->prompt), 0, error);
    else
        add_unchanged(prose, job->prompt);
    return check_has_words(prose, error);
}

bool book_split_0_1_0(Prose *prose, const Job *job, Error *error) {
    if (!book_is_prose(job)) return book_split(prose, job, error);
    OWNED_TEXT char *composed = normalise_nfc(job->prompt, strlen(job->prompt), error);
    if (composed) prose_add_split_0_1_0(prose, composed);
    return check_has_words(prose, error);
}

bool book_list_segments(const Job *job, cJSON *list, Error *error) {
    Range chapters = ((const BreezeParams *)job->params)->chapters;
    Prose prose = {0};
    bool is_split = book_split(&prose, job, error);
    SegmentId *ids = segment_ids(&prose);
    for (int i = 0; is_split && i < prose.count; i++) {
        int chapter = prose.segments[i].chapter;
        if (chapter && (chapter < chapters.first || chapter > chapters.last)) continue;
        cJSON *entry = cJSON_CreateObject();
        json_set_number(entry, "number", i + 1);
        json_set_text(entry, "id", ids[i].text);
        if (chapter) json_set_number(entry, "chapter", chapter);
        json_set_text(entry, "text", prose.segments[i].text);
        cJSON_AddItemToArray(list, entry);
    }
    free(ids);
    prose_clear(&prose);
    return is_split;
}
