// `latent jobs`, `latent batches` and `latent workers`.
#include <limits.h>
#include <time.h>

#include "client/commands/commands.h"
#include "client/connection/job_pager.h"
#include "client/terminal/progress.h"
#include "client/terminal/screen.h"
#include "client/terminal/tables.h"
#include "proto/util/units.h"

enum { TABLE_ROWS = 40 };

static void print_job(const cJSON *job, bool as_json, bool is_first) {
    OWNED_TEXT char *text = as_json ? cJSON_PrintUnformatted(job) : NULL;
    if (text) printf("%s%s", is_first ? "[\n" : ",\n", text);
    StringList lines = {0};
    if (!as_json && is_first) lines_add_job_header(&lines);
    if (!as_json) lines_add_job(&lines, job);
    lines_print(&lines, stdout);
}

// Returns the latest `limit` jobs, oldest first. The caller frees them.
static cJSON *read_latest(JobPager *pager, int limit, Error *error) {
    cJSON *latest = cJSON_CreateArray();
    cJSON_AddTrueToObject(pager->request->header, "newest_first");
    for (int count = 0; count < limit;) {
        message_set_number(pager->request, "limit", limit - count);
        if (!job_pager_next(pager, error)) break;
        const cJSON *job;
        cJSON_ArrayForEach (job, pager->jobs) {
            cJSON_InsertItemInArray(latest, 0, cJSON_Duplicate(job, true));
            count++;
        }
    }
    return latest;
}

static void print_footer(const JobPager *pager, const char *status, int shown) {
    const cJSON *counts = json_get(pager->answer->header, "counts");
    OWNED_TEXT char *text = counts_text(counts);
    bool is_cut = shown < (status ? json_int(counts, status, 0) : counts_total(counts));
    fprintf(stderr, is_cut ? "%s; these are the latest %d, and --limit shows more\n" : "%s\n", text, shown);
}

static bool list_jobs(Connection *connection, const Arguments *arguments, Error *error) {
    const char *const *options = arguments->options;
    int limit = options[OPTION_JSON] ? 0 : TABLE_ROWS, shown = 0;
    if (options[OPTION_LIMIT] && !parse_whole(options[OPTION_LIMIT], "--limit", 1, INT_MAX, &limit, error))
        return false;
    JobPager pager = {connection, .request = request_for_id(MESSAGE_LIST, arguments->operands[0])};
    const char *status = options[OPTION_STATUS];
    message_set_user_text(pager.request, "state", status);
    OWNED_JSON cJSON *latest = limit ? read_latest(&pager, limit, error) : NULL;
    const cJSON *job;
    cJSON_ArrayForEach (job, latest) print_job(job, options[OPTION_JSON], shown++ == 0);
    while (!limit && job_pager_next(&pager, error))
        cJSON_ArrayForEach (job, pager.jobs) print_job(job, options[OPTION_JSON], shown++ == 0);
    if (error->kind == ERROR_NONE && options[OPTION_JSON]) puts(shown ? "\n]" : "[]");
    if (error->kind == ERROR_NONE && !options[OPTION_JSON] && pager.answer) print_footer(&pager, status, shown);
    job_pager_release(&pager);
    return error->kind == ERROR_NONE;
}

bool command_jobs(const Arguments *arguments, Error *error) {
    return with_connection(list_jobs, arguments, error);
}

// Returns the latest `limit` batches, oldest first, and sets `*has_more` if there are others. The caller frees them.
static cJSON *read_batches(Connection *connection, int limit, bool *has_more, Error *error) {
    cJSON *latest = cJSON_CreateArray();
    OWNED_MESSAGE Message *request = message_new(MESSAGE_BATCHES);
    for (int left = limit; !*has_more;) {
        OWNED_MESSAGE Message *answer = connection_request(connection, request, error);
        OWNED_JSON cJSON *page = answer ? message_json(answer, "batches") : NULL;
        if (!page || !page->child) break;
        json_set_copy(request->header, "before", json_get(page->child->prev, "id"));
        for (; page->child && left > 0; left--)
            cJSON_InsertItemInArray(latest, 0, cJSON_DetachItemViaPointer(page, page->child));
        *has_more = page->child != NULL;
    }
    return latest;
}

static bool list_batches(Connection *connection, const Arguments *arguments, Error *error) {
    const char *const *options = arguments->options;
    int limit = options[OPTION_JSON] ? INT_MAX : TABLE_ROWS;
    if (options[OPTION_LIMIT] && !parse_whole(options[OPTION_LIMIT], "--limit", 1, INT_MAX, &limit, error))
        return false;
    bool has_more = false;
    OWNED_JSON cJSON *batches = read_batches(connection, limit, &has_more, error);
    if (error->kind != ERROR_NONE) return false;
    if (options[OPTION_JSON]) return print_json(batches);
    StringList lines = {0};
    if (batches->child) lines_add_batches(&lines, batches, (double)time(NULL));
    lines_print(&lines, stdout);
    if (!batches->child) fputs("no batches\n", stderr);
    if (has_more) fprintf(stderr, "these are the latest %d, and --limit shows more\n", limit);
    return true;
}

bool command_batches(const Arguments *arguments, Error *error) {
    return with_connection(list_batches, arguments, error);
}

static bool list_workers(Connection *connection, const Arguments *arguments, Error *error) {
    OWNED_MESSAGE Message *status = connection_overview(connection, error);
    if (!status) return false;
    if (arguments->options[OPTION_JSON]) return print_json(json_get(status->header, "workers"));
    StringList lines = {0};
    lines_add_workers(&lines, json_get(status->header, "workers"));
    lines_print(&lines, stdout);
    return true;
}

bool command_workers(const Arguments *arguments, Error *error) {
    return with_connection(list_workers, arguments, error);
}
