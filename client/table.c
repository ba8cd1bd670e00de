#include "client/table.h"

#include <csv.h>
#include <string.h>

#include "proto/field.h"

enum { HEADER_LINES = 20, MAX_COLUMNS = 1024 };

// A table of one column has no separator, and a comma in it is part of the prompt.
#define NO_SEPARATOR '\0'
static const char SEPARATORS[] = {',', ';', '\t', '|', NO_SEPARATOR};

// Gathers libcsv's cells into a row. It is fed a line at a time, so at most one row ends in each feeding.
typedef struct {
    struct csv_parser parser;
    cJSON *cells;
    int count;
    bool is_whole;
} Scanner;

static void on_cell(void *text, size_t size, void *context) {
    Scanner *scanner = context;
    OWNED_TEXT char *cell = must_format("%.*s", (int)size, text ? (const char *)text : "");
    if (scanner->count++ < MAX_COLUMNS) cJSON_AddItemToArray(scanner->cells, cJSON_CreateString(cell));
}

static void on_row(int ending, void *context) {
    (void)ending;
    ((Scanner *)context)->is_whole = true;
}

static int is_space(unsigned char c) {
    return c == ' ';
}

// Strictly, since a stray quote at the start of a cell would swallow the rows below it. One inside a cell is plain
// text.
static bool feed(Scanner *scanner, const char *at, const char *end) {
    struct csv_parser *parser = &scanner->parser;
    while ((at += csv_parse(parser, at, (size_t)(end - at), on_cell, on_row, scanner)) < end) {
        if (parser->quoted || csv_error(parser) != CSV_EPARSE) return false;
        csv_set_opts(parser, CSV_REPALL_NL);
        at += csv_parse(parser, at, 1, on_cell, on_row, scanner);
        csv_set_opts(parser, CSV_STRICT | CSV_REPALL_NL);
    }
    return true;
}

// The cells of the row at `*at`, moving that and `*line` past it. The caller frees them.
static cJSON *read_row(const char **at, int *line, char separator, Error *error) {
    static const char newline[] = "\n";
    Scanner scanner = {.cells = cJSON_CreateArray()};
    bool is_sound = csv_init(&scanner.parser, CSV_STRICT | CSV_REPALL_NL) == 0;
    csv_set_delim(&scanner.parser, (unsigned char)separator);
    csv_set_space_func(&scanner.parser, is_space);
    csv_set_blk_size(&scanner.parser, 1 << 16);
    for (const char *end; is_sound && !scanner.is_whole && **at; ++*line, *at = *end ? end + 1 : end) {
        end = strchrnul(*at, '\n');
        is_sound = feed(&scanner, *at, end) && feed(&scanner, newline, newline + 1);
    }
    csv_free(&scanner.parser);
    if (!is_sound || !scanner.is_whole)
        refuse(error, "a cell that starts with a quote must end with one, and have every quote inside it doubled");
    else if (scanner.count > MAX_COLUMNS)
        refuse(error, "the row has more than the limit of %d columns", MAX_COLUMNS);
    if (error->kind != ERROR_NONE) json_free(&scanner.cells);
    return scanner.cells;
}

static char *trimmed(const char *text) {
    text += strspn(text, " ");
    int length = (int)strlen(text);
    while (length > 0 && text[length - 1] == ' ') length--;
    return must_format("%.*s", length, text);
}

// In any of the model's tasks.
static const cJSON *field_named(const cJSON *description, const char *cell) {
    OWNED_TEXT char *name = trimmed(cell);
    const cJSON *tasks = json_get(description, "tasks"), *task;
    cJSON_ArrayForEach (task, tasks) {
        const cJSON *fields = json_get(task, "fields"), *field;
        cJSON_ArrayForEach (field, fields)
            if (name_matches(name, field->string) || name_matches(name, json_text(field, "flag", field->string)))
                return field;
    }
    return NULL;
}

typedef struct {
    const char *start;
    int line, rows_above;
    char separator;
    int known, columns; // cells that name a field, and all of them
    bool names_prompt;
} Header;

static Header weigh(const char *start, char separator, const cJSON *description) {
    Header header = {.start = start, .separator = separator};
    OWNED_TEXT char *line = must_format("%.*s", (int)strcspn(start, "\n"), start);
    OWNED_JSON cJSON *cells = read_row(&(const char *){line}, &(int){0}, separator, &(Error){0});
    const cJSON *cell;
    cJSON_ArrayForEach (cell, cells) {
        const cJSON *field = field_named(description, cell->valuestring);
        header.columns++;
        header.known += field != NULL;
        header.names_prompt |= field && strcmp(field->string, "prompt") == 0;
    }
    if (header.columns == 1) header.separator = NO_SEPARATOR;
    return header;
}

// A title that reads "Prompt" loses to a wider header below it, and a prompt that mentions "steps" to the header above.
static bool is_better(Header candidate, Header best) {
    if (candidate.known == 0 || (best.names_prompt && !candidate.names_prompt)) return false;
    return candidate.known > best.known || (candidate.names_prompt && !best.names_prompt);
}

static Header find_header(const BatchFile *file, const cJSON *description) {
    Header best = {0};
    const char *at = file->text;
    for (int line = 1, rows = 0; *at && rows < HEADER_LINES; line++) {
        const char *end = strchrnul(at, '\n');
        for (int i = 0; i < COUNT_OF(SEPARATORS) && end > at; i++) {
            Header candidate = weigh(at, SEPARATORS[i], description);
            candidate.line = line;
            candidate.rows_above = rows;
            if (is_better(candidate, best)) best = candidate;
        }
        rows += strspn(at, " ,;\t|") < (size_t)(end - at);
        at = *end ? end + 1 : end;
    }
    return best;
}

bool table_is_evident(const BatchFile *file, const cJSON *description) {
    Header header = find_header(file, description);
    return header.names_prompt && (header.rows_above == 0 || header.known > 1);
}

// Where commas do not separate, a spreadsheet may write 3,5 for 3.5.
static cJSON *cell_value(const char *text, const cJSON *field) {
    cJSON *value = cJSON_CreateString(text);
    char *comma = json_text_is(field, "type", "number") ? strchr(value->valuestring, ',') : NULL;
    if (comma && (strspn(comma + 1, "0123456789") != 3 || text[0] == '0')) *comma = '.'; // 1,000 could be a thousand
    return value;
}

static bool emit_row(const cJSON *names, const cJSON *cells, const RowReader *reader, Error *error) {
    OWNED_JSON cJSON *members = cJSON_CreateObject(), *original = cJSON_CreateObject();
    const cJSON *name = names->child, *cell;
    int column = 0;
    cJSON_ArrayForEach (cell, cells) {
        bool is_empty = !cell->valuestring[strspn(cell->valuestring, " ")];
        column++;
        if (!name && !is_empty)
            return refuse(error,
                          "the row has more cells than the header; put quotes around a text that holds the separator");
        if (!name) continue;
        OWNED_TEXT char *key = *name->valuestring ? trimmed(name->valuestring) : must_format("column %d", column);
        if (*name->valuestring || !is_empty) cJSON_AddStringToObject(original, key, cell->valuestring);
        if (!is_empty)
            cJSON_AddItemToObject(members, key, cell_value(cell->valuestring, field_named(reader->description, key)));
        name = name->next;
    }
    OWNED_TEXT char *source = cJSON_PrintUnformatted(original);
    return !members->child || batch_file_emit(reader, members, source, error);
}

bool table_parse(const BatchFile *file, const RowReader *reader, Error *error) {
    Header header = find_header(file, reader->description);
    if (!header.start)
        return refuse(error, "%s has no header that names a field such as prompt; add one, or give --format lines",
                      file->name);
    if (header.rows_above > 0)
        log_line("%s: the header is on line %d, so the lines above it are left out", file->name, header.line);
    const char *at = header.start;
    int line = header.line;
    OWNED_JSON cJSON *names = read_row(&at, &line, header.separator, error);
    while (names && *at) {
        int first_line = line;
        OWNED_JSON cJSON *cells = read_row(&at, &line, header.separator, error);
        bool repeats_header = cells && cJSON_Compare(cells, names, true); // as in files that were joined
        if (!cells || (!repeats_header && !emit_row(names, cells, reader, error)))
            return batch_file_blame(file, first_line, error);
    }
    return names != NULL;
}
