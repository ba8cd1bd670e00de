// A book's file, read in this process so that the fuzzer sees what it covers.
//
// A checksum would refuse any change to an EPUB's files. So an input that starts with SEPARATOR is zipped first: after
// each separator come a line with a file's name, and its content.
#include <stdlib.h>
#include <string.h>
#include <zip.h>

#include "proto/job/types/contents.h"
#include "proto/util/file.h"
#include "tests/fuzz/support.h"
#include "workers/formats/readers/book/book_file.h"

#define SEPARATOR "\x1C"

// Returns NULL if no file could be added. The caller frees the archive.
static char *zip_files(char *files, size_t *size) {
    zip_t *zip = zip_open("book.epub", ZIP_CREATE | ZIP_TRUNCATE, NULL);
    if (!zip) abort();
    for (char *content; (content = strtok_r(files, SEPARATOR, &files));) {
        const char *name = strsep(&content, "\n");
        zip_source_t *source = zip_source_buffer(zip, content, content ? strlen(content) : 0, 0);
        zip_int64_t index = zip_file_add(zip, name, source, 0);
        if (index < 0)
            zip_source_free(source);
        else if (zip_set_file_compression(zip, (zip_uint64_t)index, ZIP_CM_STORE, 0) != 0)
            abort();
    }
    if (zip_close(zip) != 0) abort();
    return file_read("book.epub", SIZE_MAX / 2, size, &(Error){0});
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const char *const NAMES[] = {"book", "book", "book.md", "book.html"};
    OWNED_TEXT char *text = input_text(bytes, size), *archive = *text == *SEPARATOR ? zip_files(text, &size) : NULL;
    InputFile file = {archive ? (const uint8_t *)archive : bytes, size, NAMES[size % COUNT_OF(NAMES)]};
    Error error = {0};
    Buffer cover;
    OWNED_JSON cJSON *fields = book_file_read(file, &cover, &error);
    buffer_clear(&cover);
    if (!outcome(fields, &error)) return 0;
    OWNED_TEXT char *printed = cJSON_PrintUnformatted(fields);
    assert(utf8_is_valid(printed, strlen(printed)) && *json_text(fields, "prompt", ""));
    if (!json_get(fields, "contents")) return 0;
    OWNED_JSON cJSON *contents = contents_check(json_get(fields, "contents"));
    OWNED_JSON cJSON *field = cJSON_Parse("{\"type\": \"contents\"}");
    assert(contents && contents_check_against(field, contents, json_get(fields, "prompt"), &error));
    return 0;
}
