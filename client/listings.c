// `latent jobs`, `latent workers` and `latent top`.
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "client/commands.h"
#include "client/pages.h"
#include "client/progress.h"
#include "client/screen.h"
#include "proto/text.h"
#include "proto/units.h"

enum { TABLE_JOBS = 40, TOP_MS = 100, SLEEPS_PER_TOP = 5 };

#define JOB_COLUMNS "%7s  %-6s  %-9s  %4s  %4s  %-11s  %s"

static void add_job_header(cJSON *lines) {
    lines_add(lines, JOB_COLUMNS, "ID", "BATCH", "STATE", "DONE", "PRIO", "TASK", "PROMPT");
}

static void add_job(cJSON *lines, const cJSON *job) {
    OWNED_TEXT char *id = value_text(json_get(job, "id")), *batch = value_text(json_get(job, "batch"));
    OWNED_TEXT char *state = json_flag(job, "paused") ? must_copy("paused") : value_text(json_get(job, "state"));
    OWNED_TEXT char *done = must_format("%d%%", (int)(100 * json_number(job, "progress", 0)));
    OWNED_TEXT char *priority = value_text(json_get(job, "priority")), *task = value_text(json_get(job, "task"));
    OWNED_TEXT char *prompt = prompt_excerpt(job), *reason = value_text(json_get(job, "error"));
    lines_add(lines, JOB_COLUMNS, id, batch, state, done, priority, task, prompt);
    if (*reason) lines_add(lines, "%17s%s", "", reason);
}

static void print_job(const cJSON *job, bool as_json, bool is_first) {
    OWNED_TEXT char *text = as_json ? cJSON_PrintUnformatted(job) : NULL;
    if (text) printf("%s%s", is_first ? "[\n" : ",\n", text);
    cJSON *lines = cJSON_CreateArray();
    if (!as_json && is_first) add_job_header(lines);
    if (!as_json) add_job(lines, job);
    lines_print(lines, stdout);
}

// The latest `limit` jobs, oldest first. The caller frees them.
static cJSON *read_latest(Pages *pages, int limit, Error *error) {
    cJSON *latest = cJSON_CreateArray();
    cJSON_AddTrueToObject(pages->request->header, "newest_first");
    for (int count = 0; count < limit;) {
        message_set_number(pages->request, "limit", limit - count);
        if (!pages_next(pages, error)) break;
        const cJSON *job;
        cJSON_ArrayForEach (job, pages->jobs) {
            cJSON_InsertItemInArray(latest, 0, cJSON_Duplicate(job, true));
            count++;
        }
    }
    return latest;
}

static void print_footer(const Pages *pages, const char *status, int shown) {
    const cJSON *counts = json_get(pages->answer->header, "counts");
    OWNED_TEXT char *text = counts_text(counts);
    bool is_cut = shown < (status ? json_int(counts, status, 0) : counts_total(counts));
    fprintf(stderr, is_cut ? "%s; these are the latest %d, and --limit shows more\n" : "%s\n", text, shown);
}

static bool list_jobs(Connection *connection, const Arguments *arguments, Error *error) {
    const char *const *options = arguments->options;
    int limit = options[OPTION_JSON] ? 0 : TABLE_JOBS, shown = 0;
    if (options[OPTION_LIMIT] && !parse_whole(options[OPTION_LIMIT], "--limit", 1, INT_MAX, &limit, error))
        return false;
    Pages pages = {connection, .request = request_about("list", arguments->operands[0])};
    OWNED_TEXT char *status =
        options[OPTION_STATUS] ? utf8_repair(options[OPTION_STATUS], strlen(options[OPTION_STATUS]), NULL) : NULL;
    message_set_text(pages.request, "state", status);
    OWNED_JSON cJSON *latest = limit ? read_latest(&pages, limit, error) : NULL;
    const cJSON *job;
    cJSON_ArrayForEach (job, latest) print_job(job, options[OPTION_JSON], shown++ == 0);
    while (!limit && pages_next(&pages, error))
        cJSON_ArrayForEach (job, pages.jobs) print_job(job, options[OPTION_JSON], shown++ == 0);
    if (error->kind == ERROR_NONE && options[OPTION_JSON]) puts(shown ? "\n]" : "[]");
    if (error->kind == ERROR_NONE && !options[OPTION_JSON] && pages.answer) print_footer(&pages, status, shown);
    pages_release(&pages);
    return error->kind == ERROR_NONE;
}

bool command_jobs(const Arguments *arguments, Error *error) {
    return converse(list_jobs, arguments, error);
}

static void add_workers(cJSON *lines, const cJSON *workers) {
    lines_add(lines, "%7s  %-6s  %-9s  %7s  %4s  %5s  %8s  %8s  %s", "WORKER", "ROLE", "STATE", "PID", "JOBS", "LOAD",
              "MEMORY", "RESTARTS", "MODELS");
    const cJSON *worker;
    cJSON_ArrayForEach (worker, workers) {
        OWNED_TEXT char *role = value_text(json_get(worker, "role")), *state = value_text(json_get(worker, "state"));
        OWNED_TEXT char *memory = size_text(json_number(worker, "memory", 0));
        const cJSON *models = json_get(worker, "models"), *model;
        OWNED_TEXT char *list = NULL;
        cJSON_ArrayForEach (model, models) {
            OWNED_TEXT char *folder = value_text(model);
            text_list_add(&list, basename(folder));
        }
        lines_add(lines, "%7d  %-6s  %-9s  %7d  %4d  %4.0f%%  %8s  %8d  %s", json_int(worker, "id", 0), role, state,
                  json_int(worker, "pid", 0), json_int(worker, "jobs", 0), 100 * json_number(worker, "load", 0), memory,
                  json_int(worker, "restarts", 0), list ? list : "");
    }
}

static Message *ask_overview(Connection *connection, Error *error) {
    OWNED_MESSAGE Message *request = message_new("status");
    cJSON_AddTrueToObject(request->header, "overview");
    return connection_ask(connection, request, error);
}

static bool list_workers(Connection *connection, const Arguments *arguments, Error *error) {
    OWNED_MESSAGE Message *status = ask_overview(connection, error);
    if (!status) return false;
    cJSON *lines = cJSON_CreateArray();
    OWNED_TEXT char *text = cJSON_Print(json_get(status->header, "workers"));
    if (arguments->options[OPTION_JSON])
        lines_add(lines, "%s", text);
    else
        add_workers(lines, json_get(status->header, "workers"));
    lines_print(lines, stdout);
    return true;
}

bool command_workers(const Arguments *arguments, Error *error) {
    return converse(list_workers, arguments, error);
}

static cJSON *top_lines(const Message *status, int columns) {
    const cJSON *header = status->header, *job;
    cJSON *lines = cJSON_CreateArray();
    OWNED_TEXT char *counts = counts_text(json_get(header, "counts")), *holdup = holdup_text(header);
    OWNED_TEXT char *memory = size_text(json_number(header, "memory", 0));
    OWNED_TEXT char *limit =
        json_get(header, "memory_limit") ? size_text(json_number(header, "memory_limit", 0)) : must_copy("any amount");
    int threads = json_int(header, "threads", 0);
    lines_add(lines, "Jobs: %s%s%s", counts, *holdup ? "; " : "", holdup);
    lines_add(lines, "Machine: %d core%s; running jobs may need %s of %s", threads, plural(threads), memory, limit);
    lines_add(lines, "%s", "");
    add_workers(lines, json_get(header, "workers"));
    OWNED_JSON cJSON *jobs = message_json(status, "jobs");
    cJSON_ArrayForEach (job, jobs) {
        if (job == jobs->child) lines_add(lines, "%s", "");
        if (job == jobs->child) add_job_header(lines);
        add_job(lines, job);
        OWNED_TEXT char *time = progress_time_left(job), *line = progress_line(job, time, columns - 9);
        if (json_text_is(job, "state", "running")) lines_add(lines, "%9s%s", "", line);
    }
    return lines;
}

static bool user_quits(void) {
    char key = 0;
    return isatty(STDIN_FILENO) && poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 0) > 0 &&
           (read(STDIN_FILENO, &key, 1) <= 0 || key == 'q' || key == 'Q');
}

static void refresh_until_quit(Connection *connection, Screen *screen, Error *error) {
    for (int sleeps = 0; !user_quits() && (sleeps == 0 || connection_sleep(connection, TOP_MS, error)); sleeps++) {
        if (sleeps % SLEEPS_PER_TOP != 0) continue;
        OWNED_MESSAGE Message *status = ask_overview(connection, error);
        if (!status) return;
        fputs("\033[H", stdout); // all of it again, as the window may have changed size
        json_free(&screen->shown);
        screen_draw(screen, top_lines(status, screen_columns(screen)));
        fputs("\033[J", stdout);
        fflush(stdout);
    }
}

static bool show_live(Connection *connection, Screen *screen, Error *error) {
    struct termios before;
    bool has_keys = tcgetattr(STDIN_FILENO, &before) == 0;
    if (has_keys) {
        struct termios keys = before;
        keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
        has_keys = tcsetattr(STDIN_FILENO, TCSANOW, &keys) == 0;
    }
    fputs("\033[?1049h", stdout);
    refresh_until_quit(connection, screen, error);
    fputs("\033[?1049l", stdout);
    json_free(&screen->shown);
    if (has_keys && tcsetattr(STDIN_FILENO, TCSANOW, &before) != 0)
        fault(error, "cannot restore the terminal; type `reset`");
    return error->kind == ERROR_NONE;
}

static bool show_top(Connection *connection, const Arguments *arguments, Error *error) {
    Screen screen = screen_open(stdout);
    if (screen.is_terminal && !arguments->options[OPTION_JSON]) return show_live(connection, &screen, error);
    OWNED_MESSAGE Message *status = ask_overview(connection, error);
    if (!status) return false;
    if (!arguments->options[OPTION_JSON]) {
        lines_print(top_lines(status, 110), stdout);
        return true;
    }
    static const char *const inner[] = {"v", "type", "tag", "cursor"};
    for (int i = 0; i < COUNT_OF(inner); i++) cJSON_DeleteItemFromObjectCaseSensitive(status->header, inner[i]);
    json_set(status->header, "jobs", message_json(status, "jobs"));
    OWNED_TEXT char *text = cJSON_Print(status->header);
    puts(text);
    return true;
}

bool command_top(const Arguments *arguments, Error *error) {
    return converse(show_top, arguments, error);
}
