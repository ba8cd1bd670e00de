#include "client/batch_file.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/table.h"
#include "proto/field.h"
#include "proto/file.h"
#include "proto/text.h"

#define FENCE "```"
#define BLANKS " \t\n"

enum { MAX_BATCH_FILE_BYTES = 256 << 20, MAX_ROW_BYTES = 1 << 20 };

// Rows that were pasted from a chat come in a Markdown fence. The lines keep their numbers.
static void remove_fence(BatchFile *file) {
    char *first_end = strchr(file->text, '\n'), *end = file->text + file->size;
    while (end > file->text && strchr(BLANKS, end[-1])) end--;
    if (!text_starts_with(file->text, FENCE) || !first_end || end - first_end < (int)strlen("\n" FENCE)) return;
    end -= strlen("\n" FENCE);
    if (!text_starts_with(end, "\n" FENCE)) return;
    file->size = (size_t)(end - first_end);
    memmove(file->text, first_end, file->size);
    file->text[file->size] = '\0';
}

bool batch_file_read(BatchFile *file, const char *path, Error *error) {
    if (!text_file_read(file, path, MAX_BATCH_FILE_BYTES, "a workbook or an archive; save it as CSV UTF-8", error))
        return false;
    remove_fence(file);
    return true;
}

void batch_file_release(BatchFile *file) {
    free(file->text);
}

bool batch_file_emit(const RowReader *reader, cJSON *members, const char *source, Error *error) {
    OWNED_TEXT char *printed = source ? NULL : cJSON_PrintUnformatted(members);
    if (!source) source = printed;
    if (strlen(source) > MAX_ROW_BYTES)
        return refuse(error, "the row is larger than the limit of %d MB", MAX_ROW_BYTES >> 20);
    return reader->take(reader->context, members, source, error);
}

bool batch_file_blame(const BatchFile *file, int line, Error *error) {
    OWNED_TEXT char *place = must_format("%s, line %d", file->name, line);
    if (error->kind == ERROR_INPUT) error_prefix(error, place);
    return false;
}

static bool emit_text(const RowReader *reader, const char *text, Error *error) {
    OWNED_JSON cJSON *members = cJSON_CreateObject();
    json_set_text(members, reader->bare_field, text);
    return batch_file_emit(reader, members, NULL, error);
}

static bool parse_lines(const BatchFile *file, const RowReader *reader, Error *error) {
    const char *at = file->text;
    for (int line = 1; *at; line++) {
        const char *start = at + strspn(at, " \t"), *end = strchrnul(start, '\n');
        at = *end ? end + 1 : end;
        while (end > start && strchr(BLANKS, end[-1])) end--;
        OWNED_TEXT char *text = must_format("%.*s", (int)(end - start), start);
        if (*text && !emit_text(reader, text, error)) return batch_file_blame(file, line, error);
    }
    return true;
}

static bool blame_at(const BatchFile *file, const char *at, Error *error) {
    int line = 1;
    for (const char *next = file->text; next < at; next++) line += *next == '\n';
    return batch_file_blame(file, line, error);
}

// The row keeps its own spelling, which parsing would lose: 1.0, or a number of twenty digits.
static char *on_one_line(const char *start, const char *end) {
    char *line = must_alloc((size_t)(end - start) + 1), *to = line;
    for (bool in_text = false; start < end; start++) {
        in_text ^= *start == '"';
        if (*start == '\n' && in_text) return line;
        if (*start == '\\') *to++ = *start++;
        if (*start == '\n')
            start += strspn(start + 1, BLANKS);
        else
            *to++ = *start;
    }
    return line;
}

static bool parse_json_row(const BatchFile *file, const char **at, const RowReader *reader, Error *error) {
    const char *start = *at;
    size_t left = file->size - (size_t)(start - file->text);
    OWNED_JSON cJSON *row = cJSON_ParseWithLengthOpts(start, left < MAX_ROW_BYTES ? left : MAX_ROW_BYTES, at, false);
    OWNED_TEXT char *source = row ? on_one_line(start, *at) : NULL;
    OWNED_JSON cJSON *again = source ? cJSON_Parse(source) : NULL; // cJSON lets a text run over the end of its line
    if (!again)
        refuse(error, "the row is not valid JSON of at most %d MB (for plain prompts, give --format lines)",
               MAX_ROW_BYTES >> 20);
    else if (json_spells_nul(source, strlen(source)))
        refuse(error, "the row holds \\u0000; remove it");
    else if (cJSON_IsString(row))
        emit_text(reader, row->valuestring, error);
    else if (cJSON_IsObject(row))
        batch_file_emit(reader, row, source, error);
    else
        refuse(error, "a row must be an object of fields, {...}, or a prompt in quotes");
    return error->kind == ERROR_NONE || blame_at(file, start, error);
}

// An array is the same rows with brackets around them and commas between.
static bool parse_json(const BatchFile *file, const RowReader *reader, Error *error) {
    const char *at = file->text + strspn(file->text, BLANKS);
    bool is_array = *at == '[';
    for (at += is_array; *(at += strspn(at, BLANKS ",")) && !(is_array && *at == ']');)
        if (!parse_json_row(file, &at, reader, error)) return false;
    if (is_array && *at != ']') refuse(error, "the array has no closing ]; the file may be cut short");
    if (*at && at[1 + strspn(at + 1, BLANKS)]) refuse(error, "something follows the array's closing ]; remove it");
    return error->kind == ERROR_NONE || blame_at(file, at, error);
}

static const char *guess_format(const BatchFile *file, const cJSON *description) {
    static const char *const extensions[][2] = {
        {".json", "json"}, {".jsonl", "json"}, {".ndjson", "json"}, {".csv", "csv"}, {".tsv", "csv"}};
    const char *extension = strrchr(file->name, '.');
    for (int i = 0; extension && i < COUNT_OF(extensions); i++)
        if (strcasecmp(extension, extensions[i][0]) == 0) return extensions[i][1];
    const char *first = file->text + strspn(file->text, BLANKS),
               *second = *first ? first + 1 + strspn(first + 1, BLANKS) : first;
    if ((*first == '{' && *second == '"') || (*first == '[' && *second && strchr("{\"", *second))) return "json";
    return table_is_evident(file, description) ? "csv" : "lines";
}

bool batch_file_parse(const BatchFile *file, const char *format, const RowReader *reader, Error *error) {
    if (!format) format = guess_format(file, reader->description);
    if (name_matches(format, "lines")) return parse_lines(file, reader, error);
    if (name_matches(format, "json") || name_matches(format, "jsonl")) return parse_json(file, reader, error);
    if (name_matches(format, "csv") || name_matches(format, "tsv")) return table_parse(file, reader, error);
    return refuse(error, "--format must be lines, json or csv, not \"%.60s\"", format);
}
