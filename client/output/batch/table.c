// A first pass over the jobs finds the columns, and a second writes the lines. The names of the columns never depend on
// which jobs are done.
#include "client/output/batch/table.h"

#include <string.h>
#include <strings.h>

#include "client/output/batch/job_values.h"
#include "client/output/batch/table_line.h"
#include "proto/util/file.h"
#include "proto/util/save.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF" // without which Excel does not take a file for UTF-8
enum { MAX_OWN_KEYS = 1000 };

typedef struct {
    Collection *collection;
    const char *path;
    int descriptor;
    TableLine line;
    StringList own_keys, own_columns; // the columns are the keys' names in the table
    StringList columns;               // those that follow the rows' own
    bool has_logprobs, has_other_prompt;
    int held, unfinished;
} Table;

bool is_table_name(const char *path) {
    const char *extension = path_extension(path);
    return strcasecmp(extension, ".csv") == 0 || strcasecmp(extension, ".tsv") == 0 ||
           strcasecmp(extension, ".jsonl") == 0;
}

static char separator_of(const char *path) {
    if (strcasecmp(path_extension(path), ".tsv") == 0) return '\t';
    return strcasecmp(path_extension(path), ".csv") == 0 ? ',' : '\0';
}

static bool survey_job(void *context, const cJSON *job, Error *error) {
    Table *table = context;
    if (json_text_is(job, "task", "score") || json_flag(json_get(json_get(job, "record"), "job"), "keep_tensors"))
        table->has_logprobs = true;
    OWNED_JSON cJSON *own_keys = job_own_keys(job);
    const cJSON *member, *prompt = json_get(own_keys, "prompt");
    if (prompt && !cJSON_Compare(prompt, json_get(job, "prompt"), true)) table->has_other_prompt = true;
    cJSON_ArrayForEach (member, own_keys)
        if (string_list_add_unique(&table->own_keys, member->string) && table->own_keys.count > MAX_OWN_KEYS)
            return refuse(error,
                          "the rows have more than the limit of %d different keys; collect the batch into a folder",
                          MAX_OWN_KEYS);
    return true;
}

static void add_columns(StringList *columns, const char *const *names) {
    while (*names) string_list_add_unique(columns, *names++);
}

static void choose_columns(Table *table) {
    StringList *columns = &table->columns;
    const cJSON *sweep = json_get(table->collection->batch, "sweep"), *values;
    string_list_add(columns, "prompt");
    cJSON_ArrayForEach (values, sweep) string_list_add_unique(columns, values->string);
    add_columns(columns, (const char *[]){"model", "seed", "answer", NULL});
    if (table->has_logprobs) add_columns(columns, (const char *[]){"logprob_sum", "token_count", NULL});
    add_columns(columns, (const char *[]){"state", "error", "notices", "batch", "row", "sample", "id", NULL});
    if (cJSON_GetArraySize(sweep) > 0) string_list_add(columns, "source_row");
}

// A row's key gives way to a column of the same name, so that `answer` is never the expected one. A prompt that every
// job took as it was needs no second column.
static void name_own_columns(Table *table) {
    int prompt = string_list_find(&table->own_keys, "prompt");
    if (prompt >= 0 && !table->has_other_prompt) string_list_remove(&table->own_keys, prompt);
    for (int i = 0; i < table->own_keys.count; i++) {
        OWNED_TEXT char *name = must_copy(table->own_keys.items[i]);
        for (bool is_taken = string_list_has(&table->columns, name); is_taken;
             is_taken = string_list_has(&table->own_keys, name)) {
            OWNED_TEXT char *taken = name;
            name = must_format(OWN_KEY_PREFIX "%s", taken);
        }
        string_list_add(&table->own_columns, name);
    }
}

// The job's text: an answer, a page, or the thought before a picture. Returns its number, or -1.
static int text_result_of(const cJSON *job) {
    for (int number = 0; job_result(job, number); number++)
        if (text_lists(" text page ", json_text(job_result(job, number), "kind", ""))) return number;
    return -1;
}

static cJSON *cells_of(const cJSON *job) {
    static const char *const copied[] = {"prompt", "state", "error", "logprob_sum", "token_count"};
    cJSON *cells = job_values(job);
    for (int i = 0; i < COUNT_OF(copied); i++) json_set_copy(cells, copied[i], json_get(job, copied[i]));
    json_set_copy(cells, "answer", json_get(json_get(json_get(job, "record"), "job"), "answer")); // the one to score
    OWNED_TEXT char *notices = NULL;
    const cJSON *list = json_get(job, "notices"), *notice;
    cJSON_ArrayForEach (notice, list) text_list_add(&notices, notice->valuestring);
    json_set_text(cells, "notices", notices);
    return cells;
}

// Sets `*is_exact` if there is an answer and the line has it unchanged.
static bool add_cells(Table *table, const cJSON *job, const cJSON *cells, const Blob *answer, bool *is_exact,
                      Error *error) {
    OWNED_JSON cJSON *own_keys = job_own_keys(job);
    bool added = true;
    for (int i = 0; added && i < table->own_keys.count; i++)
        added = line_add_value(&table->line, table->own_columns.items[i], json_get(own_keys, table->own_keys.items[i]),
                               error);
    for (int i = 0; added && i < table->columns.count; i++) {
        const char *column = table->columns.items[i];
        added =
            answer && strcmp(column, "answer") == 0
                ? line_add_text(&table->line, column, answer->size ? answer->data : "", answer->size, is_exact, error)
                : line_add_value(&table->line, column, json_get(cells, column), error);
    }
    return added;
}

static bool write_job(void *context, const cJSON *job, Error *error) {
    Table *table = context;
    int number = text_result_of(job);
    bool is_done = job_result(job, 0), needs_nothing = is_done && number < 0, is_exact = false;
    OWNED_MESSAGE Message *result = needs_nothing ? NULL : collection_fetch(table->collection, job, number, error);
    OWNED_JSON cJSON *cells = cells_of(job);
    if (result || needs_nothing)
        table->held++;
    else if (is_done)
        json_set_text(cells, "error", "the result is lost; `latent retry` makes it again");
    else
        table->unfinished++;
    if (error->kind != ERROR_NONE ||
        !add_cells(table, job, cells, result ? message_blob(result, "data") : NULL, &is_exact, error) ||
        !line_write(&table->line, table->descriptor, table->path, error))
        return false;
    return !is_exact || job_result(job, 1) || collection_note_saved(table->collection, job, error);
}

static bool add_names(TableLine *line, const StringList *names, Error *error) {
    for (int i = 0; i < names->count; i++)
        if (!line_add_text(line, NULL, names->items[i], strlen(names->items[i]), &(bool){0}, error)) return false;
    return true;
}

static bool write_header(Table *table, Error *error) {
    return descriptor_write(table->descriptor, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK), table->path, error) &&
           add_names(&table->line, &table->own_columns, error) && add_names(&table->line, &table->columns, error) &&
           line_write(&table->line, table->descriptor, table->path, error);
}

// An earlier table may hold the only copy of answers that have since been removed or lost.
static bool check_replaceable(const Table *table, Error *error) {
    int gone = collection_total(table->collection) - table->held - table->unfinished;
    return gone == 0 || table->collection->options[OPTION_FORCE] || !file_exists(table->path) ||
           refuse(error,
                  "%s may hold %d answer%s that the daemon no longer has; give another file, or --force to replace it",
                  table->path, gone, plural(gone));
}

static bool write_table(const void *context, int descriptor, Error *error) {
    Table *table = (Table *)context;
    table->descriptor = descriptor;
    return (!table->line.separator || write_header(table, error)) &&
           collection_visit(table->collection, write_job, table, error) && check_replaceable(table, error);
}

static bool save(Table *table, Error *error) {
    Collection *collection = table->collection;
    if (!save_check(table->path, error) || !collection_visit(collection, survey_job, table, error)) return false;
    choose_columns(table);
    name_own_columns(table);
    if (!save_with(table->path, write_table, table, error) || !collection_confirm(collection, error)) return false;
    collection_announce(collection, table->path);
    return collection_check_complete(collection, table->held, error);
}

bool table_save(Collection *collection, const char *path, Error *error) {
    Table table = {collection, path, .line.separator = separator_of(path)};
    bool saved = save(&table, error);
    buffer_clear(&table.line.bytes);
    string_list_clear(&table.own_keys);
    string_list_clear(&table.own_columns);
    string_list_clear(&table.columns);
    return saved;
}
