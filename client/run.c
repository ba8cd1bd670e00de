// `latent run`: one job, followed to its end.
#include <stdio.h>
#include <string.h>

#include "client/commands.h"
#include "client/connection.h"
#include "client/progress.h"
#include "client/request.h"
#include "client/results.h"
#include "client/save.h"
#include "client/trace.h"
#include "proto/job.h"
#include "proto/text.h"

typedef struct {
    const Arguments *arguments;
    Connection connection;
    Progress progress;
    Results results;
    Trace trace;
    Message *accepted, *done;
} Run;

static void show_notice(Run *run, const char *text) {
    progress_clear(&run->progress, false);
    results_end_line(&run->results);
    log_line("%s", text);
}

static bool handle_event(Run *run, Message **event, Error *error) {
    const cJSON *header = (*event)->header;
    if (error_from_json(header, error)) return false;
    if (message_is(*event, "cancelled")) return fault(error, "the job was cancelled");
    if (message_is(*event, "trace")) return trace_add(&run->trace, *event, error);
    if (message_is(*event, "output")) {
        // Text on the same screen is progress enough, and a redrawn line would erase it.
        if (run->results.is_text) progress_clear(&run->progress, run->progress.on_terminal || run->results.on_terminal);
        return results_add(&run->results, *event, error);
    }
    if (message_is(*event, "progress") || message_is(*event, "alive")) progress_update(&run->progress, header);
    if (message_is(*event, "notice")) show_notice(run, json_text(header, "text", ""));
    if (message_is(*event, "accepted") && !run->accepted)
        run->accepted = message_move(event);
    else if (message_is(*event, "done"))
        run->done = message_move(event);
    return true;
}

// Leaving is how a job is cancelled: the daemon drops one that nobody waits for.
static bool follow(Run *run, Error *error) {
    while (!run->done) {
        OWNED_MESSAGE Message *event = NULL;
        if (!connection_receive(&run->connection, &event, error) || (event && !handle_event(run, &event, error)))
            return false;
        progress_tick(&run->progress);
    }
    return run->accepted || fault(error, "the daemon finished a job that it never accepted");
}

static bool save_report(const Run *run, const char *saved_path, Error *error) {
    OWNED_JSON cJSON *report = cJSON_CreateObject();
    json_set_copy(report, "record", json_get(run->accepted->header, "record"));
    OWNED_TEXT char *valid_path = saved_path ? utf8_repair(saved_path, strlen(saved_path), NULL) : NULL;
    if (valid_path) cJSON_AddStringToObject(report, "saved", valid_path);
    json_set_copy(report, "seconds", json_get(run->done->header, "seconds"));
    json_set_copy(report, "stages", json_get(run->done->header, "stages"));
    OWNED_TEXT char *text = cJSON_Print(report);
    return save_file(run->arguments->report, (struct iovec[]){{text, strlen(text)}, {"\n", 1}}, 2, error);
}

static void announce(const Run *run, const char *path, const cJSON *job) {
    OWNED_TEXT char *safe_path = text_escape(path, strlen(path), ESCAPE_ALL);
    OWNED_TEXT char *duration = duration_text(now_seconds() - run->progress.started_at);
    OWNED_TEXT char *seed = json_get(job, "seed") ? cJSON_PrintUnformatted(json_get(job, "seed")) : NULL;
    fprintf(stderr, "saved %s (%s%s%s%s)\n", safe_path, seed ? "seed " : "", seed ? seed : "", seed ? ", " : "",
            duration);
}

static bool deliver(Run *run, Error *error) {
    const Arguments *arguments = run->arguments;
    const cJSON *job = json_get(json_get(run->accepted->header, "record"), "job");
    OWNED_TEXT char *path = NULL;
    if (!results_save(&run->results, job, &path, error)) return false;
    if (path && !arguments->quiet) announce(run, path, job);
    if (arguments->trace && !trace_save(&run->trace, arguments->trace, error)) return false;
    return !arguments->report || save_report(run, path, error);
}

static bool check_side_files(const Arguments *arguments, Error *error) {
    const char *paths[] = {arguments->trace, arguments->report, arguments->output};
    for (int i = 0; i < 2; i++) {
        if (!paths[i]) continue;
        for (int other = i + 1; other < COUNT_OF(paths); other++)
            if (paths[other] && strcmp(paths[i], paths[other]) == 0)
                return refuse(error, "%s is named for two outputs; give each its own file", paths[i]);
        if (!save_check(paths[i], error)) return false;
    }
    return true;
}

static bool run_job(Run *run, const Draft *draft, Error *error) {
    const Arguments *arguments = run->arguments;
    OWNED_JSON cJSON *description = connection_describe(&run->connection, draft->model, error);
    OWNED_MESSAGE Message *request = description ? draft_to_request(draft, description, error) : NULL;
    if (!request || !check_side_files(arguments, error)) return false;
    if (!results_open(&run->results, arguments->output, job_find_task(description, draft->task, error), error))
        return false;
    if (json_get(description, "note") && !arguments->quiet) show_notice(run, json_text(description, "note", ""));
    if (!link_send(run->connection.link, NULL, request, error)) return false;
    message_free(&request);
    bool done = follow(run, error);
    progress_clear(&run->progress, true);
    results_end_line(&run->results);
    return done && deliver(run, error);
}

bool command_run(const Arguments *arguments, Error *error) {
    if (arguments->json)
        return refuse(error, "--json is for listings; --report FILE saves a job's settings and times as JSON");
    Run run = {.arguments = arguments, .progress = progress_start(arguments->quiet)};
    Draft draft;
    if (draft_read(&draft, arguments, error)) {
        if (connection_open(&run.connection, arguments->state, arguments->threads, error)) run_job(&run, &draft, error);
        connection_close(&run.connection);
    }
    draft_release(&draft);
    results_close(&run.results);
    trace_clear(&run.trace);
    message_free(&run.accepted);
    message_free(&run.done);
    return error->kind == ERROR_NONE;
}
