// A book's file, read in this process so that the fuzzer sees what it covers.
#include <string.h>

#include "proto/job/types/contents.h"
#include "tests/fuzz/support.h"
#include "workers/formats/readers/book/book_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Error error = {0};
    Buffer cover;
    OWNED_JSON cJSON *fields = book_file_read((InputFile){bytes, size, "book"}, &cover, &error);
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
