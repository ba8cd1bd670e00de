// A batch file in each format, and a template for the names of its results.
#include <string.h>

#include "client/job/batch/batch_file.h"
#include "client/output/batch/name_template.h"
#include "proto/util/text.h"
#include "tests/fuzz/support.h"
#include "workers/describe/describe.h"
#include "workers/models/registry.h"

// A row's source goes into a line of the results' manifest.
static bool take_row(void *context, cJSON *members, const char *source, int line, Error *error) {
    (void)context, (void)line, (void)error;
    OWNED_JSON cJSON *parsed = cJSON_Parse(source);
    assert(cJSON_IsObject(members) && cJSON_IsObject(parsed));
    assert(!strchr(source, '\n') && utf8_is_valid(source, strlen(source)));
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static cJSON *description, *job;
    if (!description) description = family_describe(family_at(0));
    if (!job) job = cJSON_Parse("{\"id\": 7, \"row\": 1, \"sample\": 2, \"seed\": \"18446744073709551615\"}");
    Error error = {0};
    write_file("rows", bytes, size);
    BatchFile file;
    static const char *const formats[] = {NULL, "lines", "json", "csv"};
    RowReader reader = {description, "prompt", take_row, NULL, NULL};
    bool is_read = outcome(batch_file_read(&file, "rows", NULL, &error), &error);
    for (int i = 0; is_read && i < COUNT_OF(formats); i++)
        outcome(batch_file_parse(&file, formats[i], &reader, &error), &error);
    batch_file_release(&file);

    OWNED_TEXT char *template = input_text(bytes, size), *name = template_expand(template, job, "png", &error);
    outcome(name, &error);
    return 0;
}
