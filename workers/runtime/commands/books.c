#include "workers/runtime/commands/books.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/job/job.h"
#include "proto/util/file.h"
#include "workers/describe/describe.h"
#include "workers/formats/image/picture_file.h"
#include "workers/formats/input/signature.h"
#include "workers/models/model.h"
#include "workers/models/registry.h"

// Pictures are recognised by their content, so the name is only for people.
static const char *cover_name(InputFile cover) {
    if (signature_matches((Signature)SIGNATURE("\xFF\xD8\xFF"), cover.bytes, cover.size)) return "cover.jpg";
    return signature_matches((Signature)SIGNATURE("\x89PNG"), cover.bytes, cover.size) ? "cover.png" : "cover";
}

// A book can be spoken without a cover that is damaged, or is a drawing in SVG.
static bool add_cover(cJSON *fields, InputFile cover, Error *error) {
    if (cover.size == 0) return true;
    OWNED_PICTURE Picture picture = {0};
    if (!picture_file_decode(cover, ALPHA_DROP, &picture, &(Error){0})) {
        log_line("the book's cover is SVG or damaged, and is left out; --cover gives another");
        return true;
    }
    size_t size = sodium_base64_encoded_len(cover.size, sodium_base64_VARIANT_ORIGINAL);
    char *data = malloc(size);
    if (!data) return error_out_of_memory(error, "the cover", size);
    cJSON *entry = cJSON_AddObjectToObject(fields, "cover");
    json_set_text(entry, "name", cover_name(cover));
    json_set_text(entry, "data",
                  sodium_bin2base64(data, size, cover.bytes, cover.size, sodium_base64_VARIANT_ORIGINAL));
    free(data);
    return true;
}

cJSON *books_read_file(const char *name, Error *error) {
    size_t size;
    OWNED_TEXT char *bytes = descriptor_read(STDIN_FILENO, name, MAX_BOOK_FILE_BYTES, &size, error);
    OWNED_TEXT char *printed =
        bytes ? reader_run("book", (InputFile){(uint8_t *)bytes, size, name}, "", &size, error) : NULL;
    if (!printed) return NULL;
    size_t json_size = strlen(printed), cover_size = json_size < size ? size - json_size - 1 : 0;
    OWNED_JSON cJSON *fields = json_parse_object(printed, json_size, "the book reader's answer", error);
    InputFile cover = {(uint8_t *)printed + size - cover_size, cover_size, "the cover"};
    return fields && add_cover(fields, cover, error) ? json_move(&fields) : NULL;
}

static const Family *find_family(const char *name, Error *error) {
    for (int i = 0; family_at(i); i++)
        if (strcmp(family_at(i)->name, name) == 0) return family_at(i);
    refuse(error, "there is no family \"%.60s\"; `latent-worker families` lists them", name);
    return NULL;
}

cJSON *books_list_segments(const char *family_name, Error *error) {
    enum { MAX_JOB_BYTES = 16 << 20 };
    size_t size;
    OWNED_TEXT char *text = descriptor_read(STDIN_FILENO, "the job", MAX_JOB_BYTES, &size, error);
    OWNED_JSON cJSON *given = text ? json_parse_object(text, size, "the job", error) : NULL;
    const Family *family = given ? find_family(family_name, error) : NULL;
    OWNED_JSON cJSON *description = family ? family_describe(family) : NULL;
    cJSON *resolved = description ? job_resolve(description, given, error) : NULL;
    if (!resolved) return NULL;
    OWNED_MESSAGE Message *prepare = message_new(MESSAGE_PREPARE);
    json_set(prepare->header, "job", resolved);
    const Task *task = family_task(family, json_text(resolved, "task", ""));
    if (!task->list_segments) {
        refuse(error, "the task %s has no segments", task->name);
        return NULL;
    }
    OWNED_ARENA Arena arena = {0};
    Job job = job_read(prepare, task->fields, task->params_size, &arena);
    OWNED_JSON cJSON *answer = cJSON_CreateObject();
    return task->list_segments(&job, cJSON_AddArrayToObject(answer, "segments"), error) ? json_move(&answer) : NULL;
}
