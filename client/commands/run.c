// `latent run`: runs one job, or its samples, and follows it to the end.
//
// Disconnecting cancels the job. The daemon keeps its checkpoint, and the same request resumes from there, whether the
// user repeats the command or this process reconnects.
#include "client/commands/run.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "client/commands/commands.h"
#include "client/job/request.h"
#include "client/output/results.h"
#include "client/output/sound/mending.h"
#include "client/output/trace.h"
#include "client/terminal/estimate.h"
#include "client/terminal/progress.h"
#include "client/terminal/run_view.h"
#include "client/terminal/segments.h"
#include "client/terminal/thumbnail.h"
#include "proto/job/job.h"
#include "proto/util/file.h"
#include "proto/util/save.h"
#include "proto/util/text.h"
#include "proto/util/units.h"

enum { RECEIVE_MS = 100 };

typedef struct {
    const char *const *options;
    Connection *connection;
    RunOutcome *outcome; // NULL outside a chat
    int64_t id;          // of the job, if there is only one
    RunView view;
    Results results;
    Trace trace;
    int traced_attempt;
    StringList notices; // already shown
    char *estimate;     // until it has been shown
    int64_t sound_job;  // the job that last reported new sound, or 0
    size_t sound_size;  // the bytes that it had made by then
    int unsaved;        // jobs whose results are still to come
} Run;

static void show_notice(Run *run, const char *text) {
    if (!string_list_add_unique(&run->notices, text)) return;
    run_view_clear(&run->view, false);
    results_end_line(&run->results);
    log_line("%s", text);
}

static bool save_report(const char *path, const cJSON *job, const char *saved_path, Error *error) {
    OWNED_JSON cJSON *report = cJSON_CreateObject();
    OWNED_TEXT char *valid_path = saved_path ? utf8_repair(saved_path, strlen(saved_path), NULL) : NULL;
    json_set_copy(report, "record", json_get(job, "record"));
    json_set_text(report, "saved", valid_path);
    json_set_copy(report, "seconds", json_get(job, "seconds"));
    json_set_copy(report, "stages", json_get(job, "stages"));
    OWNED_TEXT char *text = cJSON_Print(report);
    return save_file(path, (struct iovec[]){{text, strlen(text)}, {"\n", 1}}, 2, error);
}

static void announce(const Run *run, const char *path, const cJSON *job) {
    OWNED_TEXT char *safe_path = text_escape(path, strlen(path), ESCAPE_ALL);
    OWNED_TEXT char *duration = duration_text(now_seconds() - run->view.started_at),
                    *seed = value_text(json_get(job, "seed"));
    fprintf(stderr, "saved %s (%s%s%s%s)\n", safe_path, *seed ? "seed " : "", seed, *seed ? ", " : "", duration);
}

static void show_logprobs(const cJSON *job) {
    int count = json_int(job, "token_count", 0);
    if (count > 0)
        fprintf(stderr, "logprob %.4f over %d token%s\n", json_number(job, "logprob_sum", 0), count, plural(count));
}

// Where the field asked for them and --tensors names no place, they go beside the saved result.
static bool save_tensors(Run *run, const cJSON *job, const char *saved_path, Error *error) {
    const char *place = run->options[OPTION_TENSORS];
    int number = results_tensors_number(job);
    if (number <= 0) return !place || fault(error, "the job has kept no tensors");
    OWNED_TEXT char *beside = saved_path ? folder_of(saved_path) : must_copy(""), *path = NULL;
    if (!place || results_is_folder(place))
        path = results_save_tensors_in(place ? place : beside, run->connection, job, saved_path, error);
    else if (results_fetch(run->connection, job, number, place, error))
        path = must_copy(place);
    if (path && !run->options[OPTION_QUIET]) announce(run, path, job);
    return path;
}

static bool shows_pictures(const Run *run) {
    return !run->options[OPTION_QUIET] && !run->options[OPTION_NO_PREVIEW] && screen_has_pictures(&run->view.screen);
}

// The picture is saved already, so a failure to show it is only a warning.
static void show_picture(const Run *run, const Message *result) {
    const Blob *data = message_blob(result, "data");
    Error problem = {0};
    if (shows_pictures(run) && json_text_is(result->header, "kind", "png") &&
        !thumbnail_show(&run->view.screen, (struct iovec){data->data, data->size}, false, &problem))
        log_line("cannot show the picture: %s", problem.text);
}

static void keep_outcome(RunOutcome *outcome, const Message *result, const char *path) {
    const Blob *data = message_blob(result, "data");
    if (json_text_is(result->header, "kind", "text")) outcome->text = utf8_repair(data->data, data->size, NULL);
    if (path) outcome->saved_path = must_copy(path);
}

static bool save_result(Run *run, int64_t id, Error *error) {
    OWNED_MESSAGE Message *result = results_request(run->connection, id, run->results.is_sound, error);
    OWNED_TEXT char *path = NULL;
    run_view_reset(&run->view);
    if (!result || !results_save(&run->results, run->connection, result, &path, error)) return false;
    if (run->outcome) keep_outcome(run->outcome, result, path);
    show_picture(run, result);
    const cJSON *job = json_get(result->header, "job"), *notices = json_get(job, "notices"), *notice;
    cJSON_ArrayForEach (notice, notices) show_notice(run, notice->valuestring);
    if (path && !run->options[OPTION_QUIET]) announce(run, path, job);
    if (!save_tensors(run, job, path, error)) return false;
    if (!run->options[OPTION_QUIET]) show_logprobs(job);
    if (run->options[OPTION_TRACE] && !trace_save(&run->trace, run->options[OPTION_TRACE], error)) return false;
    if (run->options[OPTION_REPORT] && !save_report(run->options[OPTION_REPORT], job, path, error)) return false;
    run->unsaved--;
    return connection_collect_job(run->connection, id, error);
}

static bool take_trace(Run *run, const Message *event, Error *error) {
    int attempt = json_int(event->header, "attempt", 0);
    if (attempt != run->traced_attempt) trace_clear(&run->trace);
    run->traced_attempt = attempt;
    return trace_add(&run->trace, event, error);
}

// A job that is at work or waits in the queue has not been refused, which would make its time beside the point.
static void show_estimate(Run *run, const cJSON *event) {
    if (!run->estimate || !(json_get(event, "steps") || json_get(event, "position") || json_get(event, "paused")))
        return;
    OWNED_TEXT char *text = run->estimate;
    run->estimate = NULL;
    run_view_clear(&run->view, false);
    results_end_line(&run->results);
    fprintf(stderr, "%s\n", text);
}

static bool handle_event(Run *run, Message **event, Error *error) {
    const cJSON *header = (*event)->header;
    if (error_from_json(header, error)) return false;
    if ((*event)->type == MESSAGE_CANCELLED) return fault(error, "the job was cancelled");
    if ((*event)->type == MESSAGE_OVER) return fault(error, "the job was removed, or someone else collected it");
    if ((*event)->type == MESSAGE_DONE) return save_result(run, json_whole(header, "id"), error);
    if ((*event)->type == MESSAGE_TRACE) return take_trace(run, *event, error);
    if ((*event)->type == MESSAGE_SOUND) {
        run->sound_job = json_whole(header, "id");
        run->sound_size = (size_t)json_whole(header, "size");
    }
    show_estimate(run, header);
    if (json_get(header, "token")) return true; // its logprobs come with the tensors
    if ((*event)->type == MESSAGE_TEXT && !run->results.are_several) {
        // Streaming text already shows progress, and redrawing the progress line would erase it.
        run_view_clear(&run->view, run->view.screen.is_terminal || run->results.on_terminal ||
                                       run->results.text_descriptor == STDERR_FILENO);
        return results_stream(&run->results, (size_t)json_whole(header, "offset"), message_blob(*event, "data"), error);
    }
    if (!run->results.is_text && json_flag(header, "milestone") && run->view.is_hidden) { // the thought has ended
        results_end_line(&run->results);
        run->view.is_hidden = false;
    }
    if ((*event)->type == MESSAGE_NOTICE) show_notice(run, json_text(header, "text", ""));
    if (json_get(header, "trouble")) show_notice(run, json_text(header, "trouble", ""));
    run_view_update(&run->view, event);
    return true;
}

// Sends the request, which after a reconnection re-attaches to the same jobs.
static bool attach(Run *run, Message *request, bool is_first, Error *error) {
    OWNED_MESSAGE Message *accepted = connection_request(run->connection, request, error);
    if (!accepted) return false;
    const cJSON *counts = json_get(accepted->header, "counts");
    run->id = json_whole(accepted->header, "id");
    run->unsaved = counts_total(counts) - json_int(counts, "done", 0) + json_int(counts, "uncollected", 0);
    if (is_first && !json_flag(accepted->header, "new") && !run->options[OPTION_QUIET])
        show_notice(run, "going on where this command was interrupted; --fresh starts anew");
    const char *notice = json_text(accepted->header, "notice", NULL);
    if (is_first && notice && !run->options[OPTION_QUIET]) show_notice(run, notice);
    if (is_first && !run->options[OPTION_QUIET] && !(run->outcome && run->results.is_text))
        run->estimate = estimate_notice(accepted->header);
    return run->unsaved > 0 || fault(error, "someone else collected the job");
}

static bool follow(Run *run, Message *request, Error *error) {
    for (int attached_at = -1; attached_at < 0 || run->unsaved > 0;) {
        if (attached_at != run->connection->reconnections && !attach(run, request, attached_at < 0, error))
            return false;
        attached_at = run->connection->reconnections;
        OWNED_MESSAGE Message *event = NULL;
        if (!connection_receive(run->connection, RECEIVE_MS, &event, error) ||
            (event && !handle_event(run, &event, error)))
            return false;
        if (run->unsaved == 0) break;
        if (run->sound_job && !results_play(&run->results, run->connection, run->sound_job, run->sound_size, error))
            return false;
        run_view_tick(&run->view);
    }
    return true;
}

static bool check_side_files(const char *const *options, Error *error) {
    const char *paths[] = {options[OPTION_TRACE],   options[OPTION_REPORT],    options[OPTION_OUTPUT],
                           options[OPTION_TENSORS], options[OPTION_SUBTITLES], options[OPTION_SEGMENTS]};
    for (int i = 0; i < 2; i++) {
        if (!paths[i]) continue;
        if (options[OPTION_COUNT]) return refuse(error, "--trace and --report are of one job; leave out --count");
        for (int other = i + 1; other < COUNT_OF(paths); other++)
            if (paths[other] && strcmp(paths[i], paths[other]) == 0)
                return refuse(error, "%s is named for two outputs; give each its own file", paths[i]);
        if (!save_check(paths[i], error)) return false;
    }
    return true;
}

// --tensors sets the field `keep_tensors`.
static bool ask_for_tensors(const JobSpec *spec, const char *place, Error *error) {
    const char *const *options = spec->arguments->options;
    const cJSON *task = job_find_task(spec->description, spec->task, error);
    if (!task) return false;
    if (json_text_is(task, "output", "tensors"))
        return refuse(error, "the result of %s is its tensors; give -o in place of --tensors", task->string);
    if (!json_get(json_get(task, "fields"), "keep_tensors"))
        return refuse(error, "%s has no tensors to keep; leave out --tensors", task->string);
    cJSON_AddStringToObject(spec->arguments->fields, "keep_tensors", "true");
    if (results_is_folder(place)) {
        OWNED_TEXT char *probe = must_format("%s/.latent", place);
        return save_check(probe, error);
    }
    if (options[OPTION_COUNT]) return refuse(error, "with --count, the tensors need a folder; give --tensors DIR/");
    if (strcmp(place, "-") == 0) return refuse(error, "--tensors takes a file or a folder, and not standard output");
    if (options[OPTION_OUTPUT] && strcmp(place, options[OPTION_OUTPUT]) == 0)
        return refuse(error, "%s is named for two outputs; give each its own file", place);
    return results_check_name(place, "tensors", error) && save_check(place, error);
}

static bool run_dry(Run *run, JobSpec *spec, Error *error) {
    OWNED_MESSAGE Message *request = request_build(spec, MESSAGE_SUBMIT, true, error);
    OWNED_MESSAGE Message *answer = request ? connection_request(run->connection, request, error) : NULL;
    return answer &&
           segments_print(spec->description, json_get(request->header, "job"), run->options[OPTION_QUIET], error) &&
           estimate_print_dry_run(answer->header, error);
}

static bool run_job(Run *run, JobSpec *spec, Error *error) {
    const char *const *options = run->options;
    if (options[OPTION_TENSORS] && !ask_for_tensors(spec, options[OPTION_TENSORS], error)) return false;
    if (options[OPTION_DRY_RUN]) return run_dry(run, spec, error);
    OWNED_MESSAGE Message *request = request_build(spec, MESSAGE_RUN, true, error);
    if (!request || !check_side_files(options, error)) return false;
    if (!mending_adapt(spec, cJSON_GetObjectItemCaseSensitive(request->header, "job"), error)) return false;
    const char *kind = json_text(job_find_task(spec->description, spec->task, error), "output", "");
    if (!results_open(&run->results, options[OPTION_OUTPUT], kind, json_int(request->header, "count", 1) > 1, error) ||
        !results_take_sound_options(&run->results, options, json_get(request->header, "job"), error))
        return false;
    if (!options[OPTION_PRIORITY]) message_set_number(request, "priority", RUN_PRIORITY);
    if (options[OPTION_TRACE]) cJSON_AddTrueToObject(request->header, "trace");
    if (run->outcome) json_set(request->header, "fresh", cJSON_CreateTrue());
    if (run->outcome && run->results.is_text) cJSON_AddFalseToObject(request->header, "keep");
    if (shows_pictures(run)) cJSON_AddTrueToObject(request->header, "preview");
    run->connection->screen = &run->view.screen;
    return follow(run, request, error);
}

static void run_release(Run *run) {
    run_view_close(&run->view);
    results_close(&run->results);
    trace_clear(&run->trace);
    string_list_clear(&run->notices);
    free(run->estimate);
}

// A job that is merely abandoned stays in the store, to be resumed, and keeps a private daemon's folder from being
// removed. A failure here leaves it so, which is harmless.
static void discard_job(Connection *connection, int64_t id) {
    static const MessageType steps[] = {MESSAGE_CANCEL, MESSAGE_REMOVE};
    Error problem = {0};
    for (int i = 0; i < COUNT_OF(steps) && connection->link && problem.kind == ERROR_NONE; i++) {
        OWNED_MESSAGE Message *request = message_new(steps[i]);
        json_set(request->header, "ids", cJSON_CreateDoubleArray(&(double){(double)id}, 1));
        Message *answer = connection_request(connection, request, &problem);
        message_free(&answer);
    }
}

bool run_in_chat(Connection *connection, JobSpec *spec, RunOutcome *outcome, Error *error) {
    const char *const *options = spec->arguments->options;
    Run run = {options, connection, outcome, .view = run_view_open(options[OPTION_QUIET])};
    bool is_done = run_job(&run, spec, error);
    const Buffer *shown = &run.results.streamed;
    if (!outcome->text && shown->size > 0) outcome->text = utf8_repair(shown->bytes, shown->size, NULL);
    run_release(&run);
    connection->screen = NULL;
    if (!is_done && run.id) discard_job(connection, run.id);
    return is_done;
}

bool command_run(const Arguments *arguments, Error *error) {
    // A closed pipe must be reported as an error, after the terminal has been restored.
    if (signal(SIGPIPE, SIG_IGN) == SIG_ERR) return fault(error, "cannot set up signals: %s", strerror(errno));
    Connection connection;
    Run run = {arguments->options, &connection, .view = run_view_open(arguments->options[OPTION_QUIET])};
    JobSpec spec;
    if (job_spec_read(&spec, arguments, error)) {
        PrivateStore store = job_spec_private_store(&spec);
        if (connection_open(&connection, arguments, &store, error) && job_spec_describe(&spec, &connection, error))
            run_job(&run, &spec, error);
        connection_close(&connection);
    }
    job_spec_release(&spec);
    run_release(&run);
    return error->kind == ERROR_NONE;
}
