// A batch file in each format and some encodings, and a template for the names of its results.
#include <string.h>

#include "client/job/batch/batch_file.h"
#include "client/job/batch/column_map.h"
#include "client/output/batch/name_template.h"
#include "proto/util/text.h"
#include "tests/fuzz/support.h"
#include "workers/describe/describe.h"
#include "workers/models/registry.h"

static void name_result(const char *template, const char *source) {
    Error error = {0};
    OWNED_JSON cJSON *job = cJSON_Parse("{\"id\": 7, \"row\": 1, \"sample\": 2, \"seed\": \"18446744073709551615\"}");
    json_set_text(job, "source", source);
    OWNED_TEXT char *name = template_expand(template, job, "png", &error);
    if (outcome(name, &error)) assert(*name != '/' && !text_starts_with(name, "../") && !strstr(name, "/../"));
}

// A row's source goes into a line of the results' manifest, and its values into their names.
static bool take_row(void *description, cJSON *members, const char *source, int line, Error *error) {
    (void)line, (void)error;
    OWNED_JSON cJSON *parsed = cJSON_Parse(source);
    assert(cJSON_IsObject(members) && cJSON_IsObject(parsed));
    assert(!strchr(source, '\n') && utf8_is_valid(source, strlen(source)));
    name_result("{prompt:.40}/{stem}", source);

    // The first member, such as "text": "cfg", stands for --column cfg=text and --carry text.
    Arguments arguments = {.options[OPTION_KEEP_EXTRA] = ""};
    const cJSON *first = members->child;
    OWNED_TEXT char *column =
        first && cJSON_IsString(first) ? must_format("%s=%s", first->valuestring, first->string) : NULL;
    if (column) string_list_add(&arguments.values[OPTION_COLUMN], column);
    if (first) string_list_add(&arguments.values[OPTION_CARRY], first->string);
    ColumnMap map;
    Error refusal = {0};
    if (outcome(column_map_open(&map, &arguments, description, ".", &refusal), &refusal))
        column_map_rename(&map, members);
    outcome(column_map_take_extras(&map, json_get(description, "tasks")->child, false, members, &refusal), &refusal);
    outcome(column_map_check_used(&map, "rows", &refusal), &refusal);
    column_map_release(&map);
    arguments_release(&arguments);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static cJSON *description;
    if (!description) description = family_describe(family_at(0));
    Error error = {0};
    write_file("rows", bytes, size);
    BatchFile file;
    static const char *const formats[] = {NULL, "lines", "json", "csv"};
    RowReader reader = {description, "prompt", take_row, description, NULL};
    static const char *const encodings[] = {NULL, NULL, NULL, NULL, NULL, "cp1252", "shift_jis", "utf-16le"};
    bool is_read = outcome(batch_file_read(&file, "rows", encodings[size % COUNT_OF(encodings)], &error), &error);
    for (int i = 0; is_read && i < COUNT_OF(formats); i++)
        outcome(batch_file_parse(&file, formats[i], &reader, &error), &error);
    batch_file_release(&file);

    OWNED_TEXT char *template = input_text(bytes, size);
    name_result(template, "{\"prompt\": \"../é\\n\", \"file\": \"a/-b.png\", \"cfg\": 1.0}");
    return 0;
}
