// `latent submit`: queues a job or a batch, and prints the id.
#include <stdio.h>
#include <string.h>

#include "client/commands/commands.h"
#include "client/job/batch/batch_file.h"
#include "client/job/batch/submission.h"
#include "client/job/request.h"
#include "client/terminal/estimate.h"
#include "client/terminal/progress.h"
#include "client/terminal/segments.h"
#include "proto/job/field.h"
#include "proto/job/job.h"
#include "proto/util/buffer.h"
#include "proto/util/text.h"

static Message *submit_job(JobSpec *spec, Connection *connection, Error *error) {
    OWNED_MESSAGE Message *request = request_build(spec, MESSAGE_SUBMIT, true, error);
    OWNED_MESSAGE Message *answer = request ? connection_request(connection, request, error) : NULL;
    const char *const *options = spec->arguments->options;
    if (answer && options[OPTION_DRY_RUN] &&
        !segments_print(spec->description, json_get(request->header, "job"), options[OPTION_QUIET], error))
        return NULL;
    return message_move(&answer);
}

// `--class all` stands for a batch file with a row for each class.
static bool list_all_classes(JobSpec *spec, BatchFile *file, Error *error) {
    const cJSON *task = job_find_task(spec->description, spec->task, error),
                *field = json_get(json_get(task, "fields"), "class");
    const char *typed = cJSON_GetStringValue(cJSON_GetObjectItem(spec->arguments->fields, "class"));
    if (!field || !typed || !name_matches(typed, "all")) return task != NULL;
    if (file->text || spec->arguments->options[OPTION_EACH])
        return refuse(error, "--class all and --%s each give the rows; keep one", file->text ? "batch" : "each");
    cJSON_DeleteItemFromObject(spec->arguments->fields, "class");
    Buffer rows = {0};
    for (int number = 0; number <= json_int(field, "max", 0); number++) {
        OWNED_TEXT char *row = must_format("{\"class\": %d}\n", number);
        buffer_append(&rows, row, strlen(row), error);
    }
    buffer_append(&rows, "", 1, error);
    *file = (BatchFile){rows.bytes, rows.size - 1, "--class all"};
    return error->kind == ERROR_NONE;
}

static bool send_request(JobSpec *spec, Connection *connection, BatchFile *file, Error *error) {
    if (!list_all_classes(spec, file, error)) return false;
    const char *const *options = spec->arguments->options;
    bool has_rows = file->text || options[OPTION_EACH] || spec->sweep;
    if (options[OPTION_LABEL] && !has_rows && !options[OPTION_COUNT])
        return refuse(error, "--label is for a batch; give --count 1 to make this job one");
    OWNED_MESSAGE Message *answer =
        has_rows ? batch_submit(spec, connection, file, error) : submit_job(spec, connection, error);
    if (!answer) return false;
    const char *notice = json_text(answer->header, "notice", NULL);
    if (notice && !options[OPTION_QUIET]) log_line("%s", notice);
    if (options[OPTION_DRY_RUN]) return estimate_print_dry_run(answer->header, error);
    OWNED_TEXT char *id = value_text(json_get(answer->header, "id")),
                    *seed = value_text(json_get(answer->header, "seed"));
    puts(id);
    int jobs = counts_total(json_get(answer->header, "counts"));
    if (options[OPTION_QUIET]) return true;
    if (!json_flag(answer->header, "new") && options[OPTION_KEY])
        fprintf(stderr, "%s was submitted under this key before, so nothing new is queued\n", id);
    else if (id[0] == 'b')
        fprintf(stderr, "queued %d job%s as batch %s, with seed %s\n", jobs, plural(jobs), id, seed);
    OWNED_TEXT char *estimate = estimate_notice(answer->header);
    if (estimate) fprintf(stderr, "%s\n", estimate);
    return true;
}

bool command_submit(const Arguments *arguments, Error *error) {
    const char *const *options = arguments->options;
    if (!options[OPTION_BATCH] &&
        (options[OPTION_FORMAT] || options[OPTION_COLUMN] || options[OPTION_CARRY] || options[OPTION_KEEP_EXTRA]))
        return refuse(
            error,
            "--column, --carry, --format and --keep-extra are for a batch file; give --batch, or leave them out");
    if (options[OPTION_BATCH] && options[OPTION_EACH])
        return refuse(error, "--batch and --each both give the rows; name the files in a column of the batch file, or "
                             "ask each file several questions with --sweep prompt=...");
    JobSpec spec;
    BatchFile file = {0};
    if (job_spec_read(&spec, arguments, error) &&
        (!options[OPTION_BATCH] || batch_file_read(&file, options[OPTION_BATCH], options[OPTION_ENCODING], error))) {
        Connection connection;
        if (connection_open_running(&connection, arguments, error) && job_spec_describe(&spec, &connection, error))
            send_request(&spec, &connection, &file, error);
        connection_close(&connection);
    }
    batch_file_release(&file);
    job_spec_release(&spec);
    return error->kind == ERROR_NONE;
}
