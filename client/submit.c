// `latent submit`: queues a job, or the rows of a batch file, and prints the id.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/batch_file.h"
#include "client/commands.h"
#include "client/compose.h"
#include "client/installed.h"
#include "client/progress.h"
#include "client/voices.h"
#include "proto/buffer.h"
#include "proto/field.h"
#include "proto/file.h"
#include "proto/job.h"
#include "proto/units.h"

enum { MAX_ROWS_MB = 512 };

typedef struct {
    Draft *draft;
    const char *folder; // that the rows' paths are relative to
    Buffer lines;       // a row of the request on each
    int count;
    cJSON *own_values; // for each field, how many rows give it
} Batch;

// The model, the precision and the kernel set are the batch's, and a row may only repeat them.
static bool agree(cJSON *members, const char *name, char **setting, bool is_first, Error *error) {
    OWNED_TEXT char *own = take_text(members, name, error);
    if (own && !*setting && is_first) *setting = must_copy(own);
    if (!own || (*setting && strcasecmp(own, *setting) == 0)) return error->kind == ERROR_NONE;
    return refuse(error, "the row's %s is \"%.60s\", but a batch has one %s and this one's is %s; split the batch",
                  name, own, name, *setting ? *setting : "auto");
}

static bool agree_on_model(const Batch *batch, cJSON *members, Error *error) {
    OWNED_TEXT char *own = take_text(members, "model", error);
    OWNED_TEXT char *reference = own ? model_reference(own, batch->folder, &(Error){0}) : NULL;
    if (!own || (reference && strcmp(reference, batch->draft->model) == 0) ||
        strcmp(own, basename(batch->draft->model)) == 0)
        return error->kind == ERROR_NONE;
    return refuse(error,
                  "the row's model is \"%.200s\", but a batch has one model and this one's is %s; give --model, or "
                  "split the batch",
                  own, batch->draft->model);
}

static bool sort_out_extras(Batch *batch, const cJSON *task, cJSON *members, Error *error) {
    for (cJSON *member = members->child, *next; member; member = next) {
        next = member->next;
        Error unknown = {0};
        const cJSON *field = job_find_field(task, member->string, &unknown);
        if (!field && !batch->draft->arguments->options[OPTION_KEEP_EXTRA])
            return refuse(error, "%s; --keep-extra carries other keys along", unknown.text);
        if (!field)
            cJSON_Delete(cJSON_DetachItemViaPointer(members, member));
        else if (!cJSON_IsNull(member))
            json_set_number(batch->own_values, field->string, json_number(batch->own_values, field->string, 0) + 1);
    }
    return true;
}

static bool take_row(void *context, cJSON *members, const char *source, Error *error) {
    Batch *batch = context;
    Draft *draft = batch->draft;
    if (batch->count == MAX_BATCH_JOBS || batch->lines.size >> 20 >= MAX_ROWS_MB)
        return refuse(error, "the batch passes the limit of %d jobs, or of %d MB of fields; split it", MAX_BATCH_JOBS,
                      MAX_ROWS_MB);
    OWNED_TEXT char *own_task = take_text(members, "task", error);
    const cJSON *task = job_find_task(draft->description, own_task ? own_task : draft->task, error);
    if (!task || !agree_on_model(batch, members, error) ||
        !agree(members, "precision", &draft->precision, batch->count == 0, error) ||
        !agree(members, "kernels", &draft->kernels, batch->count == 0, error) ||
        (json_get(json_get(task, "fields"), "reference_audio") && !voice_expand(members, error)) ||
        !sort_out_extras(batch, task, members, error))
        return false;
    OWNED_JSON cJSON *row = compose_job(draft, task, members, batch->folder, error);
    if (!row) return false;
    json_set_text(row, "source", source);
    OWNED_TEXT char *line = cJSON_PrintUnformatted(row);
    batch->count++;
    return buffer_append(&batch->lines, line, strlen(line), error) && buffer_append(&batch->lines, "\n", 1, error);
}

static void note_unused_flags(const Batch *batch, bool has_seed) {
    const Arguments *arguments = batch->draft->arguments;
    const cJSON *field, *flag;
    cJSON_ArrayForEach (field, batch->own_values) {
        bool was_given = name_matches(field->string, "prompt") ? arguments->operand_count > 0
                                                               : has_seed && name_matches(field->string, "seed");
        cJSON_ArrayForEach (flag, arguments->fields) was_given |= name_matches(flag->string, field->string);
        if (was_given && field->valuedouble == batch->count)
            log_line("every row has its own %s, so the one on the command line is not used", field->string);
    }
}

// The seed of the flags or the job file is the batch's, and so is kept out of the rows.
static cJSON *take_batch_seed(const Draft *draft, Error *error) {
    OWNED_JSON cJSON *flag = take_member(draft->arguments->fields, "seed", error),
                     *stored = take_member(draft->file, "seed", error);
    uint64_t seed;
    if (!flag && !stored) return NULL;
    if (seed_from_json(flag ? flag : stored, &seed)) return seed_to_json(seed);
    refuse(error, "seed must be a whole number from 0 to 2^64 - 1");
    return NULL;
}

static Message *batch_request(Draft *draft, const BatchFile *file, Error *error) {
    const char *const *options = draft->arguments->options;
    OWNED_JSON cJSON *seed = take_batch_seed(draft, error), *own_values = cJSON_CreateObject();
    OWNED_TEXT char *folder = folder_of(options[OPTION_BATCH] ? options[OPTION_BATCH] : ".");
    const cJSON *task = job_find_task(draft->description, draft->task, error);
    Batch batch = {draft, folder, .own_values = own_values};
    RowReader reader = {draft->description, operand_field(task), take_row, &batch};
    if (error->kind == ERROR_NONE && batch_file_parse(file, options[OPTION_FORMAT], &reader, error) && batch.count == 0)
        refuse(error, "%s has no rows", file->name);
    Message *request = error->kind ? NULL : compose_request(draft, "submit", false, error);
    if (request) {
        note_unused_flags(&batch, seed != NULL);
        json_set_copy(request->header, "seed", seed);
        if (!message_add_bytes(request, "rows", batch.lines.bytes, batch.lines.size, error)) message_free(&request);
    }
    buffer_clear(&batch.lines);
    return request;
}

// `--class all` stands for a batch file with a row for each class.
static bool list_all_classes(Draft *draft, BatchFile *file, Error *error) {
    const cJSON *task = job_find_task(draft->description, draft->task, error),
                *field = json_get(json_get(task, "fields"), "class");
    const char *typed = cJSON_GetStringValue(cJSON_GetObjectItem(draft->arguments->fields, "class"));
    if (!field || !typed || !name_matches(typed, "all")) return task != NULL;
    if (file->text) return refuse(error, "--class all and --batch each give the rows; keep one");
    cJSON_DeleteItemFromObject(draft->arguments->fields, "class");
    Buffer rows = {0};
    for (int number = 0; number <= json_int(field, "max", 0); number++) {
        OWNED_TEXT char *row = must_format("{\"class\": %d}\n", number);
        buffer_append(&rows, row, strlen(row), error);
    }
    buffer_append(&rows, "", 1, error);
    *file = (BatchFile){rows.bytes, rows.size - 1, "--class all"};
    return error->kind == ERROR_NONE;
}

static bool send_request(Draft *draft, Connection *connection, BatchFile *file, Error *error) {
    if (!list_all_classes(draft, file, error)) return false;
    OWNED_MESSAGE Message *request =
        file->text ? batch_request(draft, file, error) : compose_request(draft, "submit", true, error);
    OWNED_MESSAGE Message *answer = request ? connection_ask(connection, request, error) : NULL;
    if (!answer) return false;
    OWNED_TEXT char *id = value_text(json_get(answer->header, "id")),
                    *seed = value_text(json_get(answer->header, "seed"));
    puts(id);
    const char *const *options = draft->arguments->options;
    int jobs = counts_total(json_get(answer->header, "counts"));
    if (options[OPTION_QUIET]) return true;
    if (!json_flag(answer->header, "new") && options[OPTION_KEY])
        fprintf(stderr, "%s was submitted under this key before, so nothing new is queued\n", id);
    else if (id[0] == 'b')
        fprintf(stderr, "queued %d job%s as batch %s, with seed %s\n", jobs, plural(jobs), id, seed);
    return true;
}

bool command_submit(const Arguments *arguments, Error *error) {
    const char *const *options = arguments->options;
    if (!options[OPTION_BATCH] && (options[OPTION_FORMAT] || options[OPTION_KEEP_EXTRA]))
        return refuse(error, "--format and --keep-extra are for a batch file; give --batch, or leave them out");
    Draft draft;
    BatchFile file = {0};
    if (draft_read(&draft, arguments, error) &&
        (!options[OPTION_BATCH] || batch_file_read(&file, options[OPTION_BATCH], error))) {
        Connection connection;
        if (connection_open_running(&connection, arguments, error) && draft_describe(&draft, &connection, error))
            send_request(&draft, &connection, &file, error);
        connection_close(&connection);
    }
    batch_file_release(&file);
    draft_release(&draft);
    return error->kind == ERROR_NONE;
}
