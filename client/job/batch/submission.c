#include "client/job/batch/submission.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/job/batch/builder.h"
#include "client/job/batch/each.h"
#include "client/job/fields.h"
#include "client/job/prompt_file.h"
#include "client/job/request.h"
#include "proto/job/field.h"
#include "proto/job/job.h"
#include "proto/job/sweep.h"
#include "proto/util/file.h"
#include "proto/util/units.h"

typedef struct {
    BatchBuilder builder;
    const BatchFile *file;
    Buffer line_numbers; // an int for each row of the batch file: its line
    EachFiles each;
} Batch;

static bool take_row(void *context, cJSON *members, const char *source, int line_number, Error *error) {
    Batch *batch = context;
    return batch_builder_add(&batch->builder, &(SourceRow){members, .source = source}, error) &&
           buffer_append(&batch->line_numbers, &line_number, sizeof line_number, error);
}

static bool add_batch_file(Batch *batch, const cJSON *task, Error *error) {
    const JobSpec *spec = batch->builder.spec;
    const char *const *options = spec->arguments->options;
    const ColumnMap *map = &batch->builder.column_map;
    RowReader reader = {spec->description, operand_field(task), take_row, batch,
                        options[OPTION_COLUMN] ? &map->columns : NULL};
    if (!batch_file_parse(batch->file, options[OPTION_FORMAT], &reader, error)) return false;
    if (batch->builder.count == 0) return refuse(error, "%s has no rows", batch->file->name);
    return column_map_check_used(map, batch->file->name, error);
}

// A text to speak becomes the spec's book, as the file of --prompt-file does.
static char *read_value(Batch *batch, const cJSON *task, const char *path, Error *error) {
    JobSpec *spec = batch->builder.spec;
    const char *encoding = spec->arguments->options[OPTION_ENCODING];
    if (batch->each.kind != INPUT_PROMPT || !name_matches(task->string, "speak") || !job_spec_reads_books(spec))
        return each_read_value(&batch->each, path, encoding, error);
    json_free(&spec->book);
    spec->book = prompt_file_read_book(path, encoding, error);
    return spec->book ? must_copy(json_text(spec->book, "prompt", "")) : NULL;
}

static bool add_file(Batch *batch, const cJSON *task, const char *path, Error *error) {
    OWNED_TEXT char *value = read_value(batch, task, path, error);
    if (!value) return false;
    OWNED_JSON cJSON *members = cJSON_CreateObject(), *flags = cJSON_CreateObject(), *source = cJSON_CreateObject();
    OWNED_TEXT char *valid_path = utf8_repair(path, strlen(path), NULL);
    json_set_text(flags, batch->each.field, value);
    json_set_text(source, "file", valid_path);
    OWNED_TEXT char *source_text = cJSON_PrintUnformatted(source);
    if (batch_builder_add(&batch->builder, &(SourceRow){members, source_text, flags}, error)) return true;
    if (error->kind == ERROR_INPUT) error_prefix(error, path);
    return false;
}

// The jobs are counted first, so that a data set is not uploaded only to be refused.
static bool add_each_file(Batch *batch, const cJSON *task, Error *error) {
    const JobSpec *spec = batch->builder.spec;
    const char *typed_count = spec->arguments->options[OPTION_COUNT];
    const StringList *paths = &batch->each.paths;
    int samples = 1;
    if ((typed_count && !parse_whole(typed_count, "--count", 1, MAX_BATCH_JOBS, &samples, error)) ||
        !each_find_files(&batch->each, &spec->arguments->values[OPTION_EACH], spec->description, task, error))
        return false;
    double jobs = (double)paths->count * sweep_setting_count(spec->sweep) * samples;
    if (jobs > MAX_BATCH_JOBS)
        return refuse(error, "%d files make %.0f jobs, past the limit of %d in a batch; split it", paths->count, jobs,
                      MAX_BATCH_JOBS);
    for (int i = 0; i < paths->count; i++)
        if (!add_file(batch, task, paths->items[i], error)) return false;
    return true;
}

static bool add_rows(Batch *batch, Error *error) {
    BatchBuilder *builder = &batch->builder;
    const JobSpec *spec = builder->spec;
    const cJSON *swept_tasks = json_get(spec->sweep, "task");
    const cJSON *task =
        job_find_task(spec->description, swept_tasks ? swept_tasks->child->valuestring : spec->task, error);
    if (!task || !column_map_open(&builder->column_map, spec->arguments, spec->description, builder->folder, error))
        return false;
    if (batch->file->text) return add_batch_file(batch, task, error);
    if (spec->arguments->options[OPTION_EACH]) return add_each_file(batch, task, error);
    OWNED_JSON cJSON *members = cJSON_CreateObject();
    return batch_builder_add(builder, &(SourceRow){.members = members}, error);
}

static void note_unused_flags(const BatchBuilder *builder, bool has_seed) {
    const Arguments *arguments = builder->spec->arguments;
    for (int i = 0; i < builder->field_counts.names.count; i++) {
        const char *field = builder->field_counts.names.items[i];
        bool was_given =
            name_matches(field, "prompt") ? arguments->operand_count > 0 : has_seed && name_matches(field, "seed");
        const cJSON *flag;
        cJSON_ArrayForEach (flag, arguments->fields)
            if (name_matches(flag->string, field)) was_given = true;
        if (was_given && builder->field_counts.counts[i] == builder->count)
            log_line("every row has its own %s, so the one on the command line is not used", field);
    }
}

// A seed in the flags or the job file is the batch's seed, and so is kept out of the rows.
static cJSON *take_batch_seed(const JobSpec *spec, Error *error) {
    OWNED_JSON cJSON *flag = fields_take(spec->arguments->fields, "seed", error),
                     *stored = fields_take(spec->file, "seed", error);
    uint64_t seed;
    if ((!flag && !stored) || seed_is_random(flag ? flag : stored)) return NULL;
    if (seed_from_json(flag ? flag : stored, &seed)) return seed_to_json(seed);
    refuse(error, "seed must be a whole number from 0 to 2^64 - 1, or -1");
    return NULL;
}

static Message *batch_request(Batch *batch, Error *error) {
    BatchBuilder *builder = &batch->builder;
    OWNED_JSON cJSON *seed = take_batch_seed(builder->spec, error);
    if (error->kind != ERROR_NONE || !add_rows(batch, error)) return NULL;
    Message *request = request_build(builder->spec, MESSAGE_SUBMIT, false, error);
    if (request) {
        note_unused_flags(builder, seed != NULL);
        json_set_copy(request->header, "seed", seed);
        if (!message_add_bytes(request, "rows", builder->lines.bytes, builder->lines.size, error))
            message_free(&request);
    }
    buffer_clear(&builder->lines);
    return request;
}

// The daemon's errors start with "row 3: ". This replaces that with the row's line or file, and its setting.
static void locate_row_error(const Batch *batch, Error *error) {
    if (error->kind != ERROR_INPUT || !text_starts_with(error->text, "row ")) return;
    char *end;
    long row = strtol(error->text + strlen("row "), &end, 10);
    if (!text_starts_with(end, ": ") || row < 0 || row >= batch->builder.count) return;
    Error cause = {0};
    refuse(&cause, "%s", end + strlen(": "));
    batch_builder_locate_error(&batch->builder, (int)row, &cause);
    long source_row = row / sweep_setting_count(batch->builder.spec->sweep);
    if (batch->file->text) row_locate_error(batch->file, ((const int *)batch->line_numbers.bytes)[source_row], &cause);
    if (batch->each.paths.count > 0) error_prefix(&cause, batch->each.paths.items[source_row]);
    *error = cause;
}

// Returns "ask", or "ask (3), edit (2)" with the numbers of rows. The caller frees it.
static char *tally_text(const Tally *tally) {
    char *text = NULL;
    for (int i = 0; i < tally->names.count; i++) {
        OWNED_TEXT char *counted = must_format("%s (%d)", tally->names.items[i], tally->counts[i]);
        text_list_add(&text, tally->names.count == 1 ? tally->names.items[i] : counted);
    }
    return text;
}

// Says where the rows came from. The caller frees the text.
static char *origin_text(const Batch *batch, int settings) {
    int rows = batch->builder.count / settings, others = batch->each.passed_over;
    if (batch->file->text) return must_format("read %d row%s from %s", rows, plural(rows), batch->file->name);
    if (batch->each.paths.count == 0) return must_copy("one job");
    if (others == 0) return must_format("read %d file%s", rows, plural(rows));
    return must_format("read %d file%s, and passed over %d of other kinds", rows, plural(rows), others);
}

static void print_summary(const Batch *batch) {
    const BatchBuilder *builder = &batch->builder;
    const cJSON *sweep = builder->spec->sweep;
    int settings = sweep_setting_count(sweep);
    OWNED_TEXT char *origin = origin_text(batch, settings), *swept = json_join(sweep);
    OWNED_TEXT char *times =
        sweep ? must_format(", in %d setting%s of %s", settings, plural(settings), swept) : must_copy("");
    OWNED_TEXT char *tasks = tally_text(&builder->task_counts), *models = tally_text(&builder->model_counts);
    OWNED_TEXT char *carried = string_list_join(&builder->column_map.carried);
    OWNED_TEXT char *text = must_format("%s%s: task %s, model %s%s%s%s", origin, times, tasks, models,
                                        *carried ? "; only carried along: " : "", carried,
                                        builder->column_map.carried_more ? " and more" : "");
    OWNED_TEXT char *shown = text_escape(text, strlen(text), ESCAPE_ALL);
    fprintf(stderr, "%s\n", shown);
}

Message *batch_submit(JobSpec *spec, Connection *connection, const BatchFile *file, Error *error) {
    const char *const *options = spec->arguments->options;
    OWNED_TEXT char *folder = folder_of(options[OPTION_BATCH] ? options[OPTION_BATCH] : ".");
    Batch batch = {{spec, connection, .folder = folder}, .file = file};
    OWNED_MESSAGE Message *request = batch_request(&batch, error);
    Message *answer = request ? connection_request(connection, request, error) : NULL;
    if (request && !answer) locate_row_error(&batch, error);
    if (answer && !options[OPTION_QUIET]) print_summary(&batch);
    batch_builder_release(&batch.builder);
    buffer_clear(&batch.line_numbers);
    string_list_clear(&batch.each.paths);
    return answer;
}
