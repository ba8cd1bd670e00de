#include "daemon/supervisor/inspector.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/supervisor/inspection.h"
#include "proto/settings/sources.h"
#include "proto/wire/message.h"

enum { MAX_RUNNING = 4, MAX_ENTRIES = 2048 };
enum { ERROR_SECONDS = 10 }; // an error is cached only briefly, as its cause may lie outside the model's files

typedef struct Waiter {
    InspectionDone *done;
    InspectionProgress *progress; // may be NULL
    void *context;
    bool is_late; // it came while the inspection was already running
    TAILQ_ENTRY(Waiter) in_list;
} Waiter;

typedef TAILQ_HEAD(WaiterList, Waiter) WaiterList;

// A cache entry: one command about one folder.
typedef struct Entry {
    Inspector *inspector;
    const char *command;
    char *folder;
    char *model;        // that an adapter is checked against, or NULL
    const char *inputs; // set for a check of rows, which is never shared or cached
    uv_buf_t rows;
    cJSON *answer, *sources; // the latest answer, if any, and the versions of the files that it came from
    double answered_at;
    Inspection *inspection; // while one runs
    bool is_hashing, is_due, is_notifying;
    WaiterList waiters;
    TAILQ_ENTRY(Entry) in_list, in_due;
} Entry;

// Checks of rows have a limit of their own, because they may take minutes and must not keep models from being read.
static int *running_count(const Entry *entry) {
    return entry->inputs ? &entry->inspector->checking : &entry->inspector->reading;
}

static bool is_unused(const Entry *entry) {
    return TAILQ_EMPTY(&entry->waiters) && !entry->is_notifying;
}

static void free_entry(Inspector *inspector, Entry *entry) {
    TAILQ_REMOVE(&inspector->entries, entry, in_list);
    inspector->entry_count--;
    cJSON_Delete(entry->answer);
    cJSON_Delete(entry->sources);
    free(entry->folder);
    free(entry->model);
    free(entry);
}

static void forget_unused(Inspector *inspector, int kept_count) {
    for (Entry *entry = TAILQ_LAST(&inspector->entries, EntryList), *previous;
         entry && inspector->entry_count > kept_count; entry = previous) {
        previous = TAILQ_PREV(entry, EntryList, in_list);
        if (is_unused(entry)) free_entry(inspector, entry);
    }
}

static Entry *find_entry(const Inspector *inspector, const char *command, const char *folder, const char *model) {
    Entry *entry;
    TAILQ_FOREACH (entry, &inspector->entries, in_list)
        if (strcmp(entry->command, command) == 0 && strcmp(entry->folder, folder) == 0 &&
            strcmp(entry->model ? entry->model : "", model ? model : "") == 0)
            break;
    return entry;
}

static bool has_current_answer(const Entry *entry) {
    if (json_get(entry->answer, "error") &&
        (!json_text_is(entry->answer, "cause", "input") || now_seconds() - entry->answered_at > ERROR_SECONDS))
        return false;
    return entry->sources && !sources_find_changed(entry->sources);
}

// Waiters that the callbacks add are served in the loop's next iteration.
static void notify_waiters(Entry *entry, bool includes_late) {
    WaiterList answered = TAILQ_HEAD_INITIALIZER(answered);
    for (Waiter *waiter; (waiter = TAILQ_FIRST(&entry->waiters)) && (includes_late || !waiter->is_late);) {
        TAILQ_REMOVE(&entry->waiters, waiter, in_list);
        TAILQ_INSERT_TAIL(&answered, waiter, in_list);
    }
    entry->is_notifying = true; // a callback may stop the inspector, which frees unused entries
    for (Waiter *waiter = TAILQ_FIRST(&answered), *next; waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, in_list);
        entry->inspector->count--;
        waiter->done(waiter->context, entry->answer);
        free(waiter);
    }
    entry->is_notifying = false;
}

static void on_idle(uv_idle_t *idle);

static void make_due(Entry *entry) {
    Inspector *inspector = entry->inspector;
    if (!entry->is_due && !entry->inspection && !is_unused(entry)) {
        entry->is_due = true;
        TAILQ_INSERT_TAIL(&inspector->due, entry, in_due);
    }
    if (!uv_is_closing((uv_handle_t *)&inspector->idle)) uv_idle_start(&inspector->idle, on_idle);
}

static void keep_answer(Entry *entry, cJSON *answer) {
    cJSON_Delete(entry->answer);
    cJSON_Delete(entry->sources);
    entry->sources = cJSON_DetachItemFromObjectCaseSensitive(answer, "sources");
    if (json_flag(answer, "in_memory")) json_free(&entry->sources); // only hashing shows whether such weights changed
    cJSON_DeleteItemFromObjectCaseSensitive(answer, "in_memory");
    entry->answer = answer;
    entry->answered_at = now_seconds();
}

// An inspection stops counting towards the limit once it is hashing, which may take minutes.
static void on_progress(void *context, const cJSON *progress) {
    Entry *entry = context;
    if (!entry->is_hashing) {
        entry->is_hashing = true;
        entry->inspector->reading--;
        make_due(entry);
    }
    Waiter *waiter;
    TAILQ_FOREACH (waiter, &entry->waiters, in_list)
        if (waiter->progress) waiter->progress(waiter->context, progress);
}

// The files may have changed between the inspection's start and a late waiter's arrival, so that waiter stays to have
// them checked again.
static void on_inspected(void *context, cJSON *answer) {
    Entry *entry = context;
    if (!entry->is_hashing) --*running_count(entry);
    entry->inspection = NULL;
    entry->is_hashing = false;
    keep_answer(entry, answer);
    notify_waiters(entry, entry->inspector->is_stopped);
    make_due(entry);
    Inspector *inspector = entry->inspector;
    if (entry->inputs) free_entry(inspector, entry);
    if (inspector->is_stopped) forget_unused(inspector, 0);
}

static void inspect(Entry *entry) {
    Inspector *inspector = entry->inspector;
    Waiter *waiter;
    TAILQ_FOREACH (waiter, &entry->waiters, in_list) waiter->is_late = false;
    ++*running_count(entry);
    WorkerCommand command = {
        entry->command, entry->folder, {entry->inputs ? entry->inputs : "--progress", entry->model}, entry->rows};
    entry->inspection = inspection_start(inspector->loop, inspector->program, command,
                                         (InspectionEvents){entry, on_progress, on_inspected});
}

static Error stopping_error(void) {
    Error error = {0};
    fault(&error, "the daemon is stopping");
    return error;
}

// An entry that needs an inspection keeps its place in line until one can start, and its files are not checked again
// meanwhile.
static void serve_entry(Entry *entry) {
    Inspector *inspector = entry->inspector;
    bool can_answer = inspector->is_stopped || has_current_answer(entry);
    if (!can_answer) json_free(&entry->sources);
    if (!can_answer && *running_count(entry) >= MAX_RUNNING) return;
    TAILQ_REMOVE(&inspector->due, entry, in_due);
    entry->is_due = false;
    if (inspector->is_stopped) {
        Error error = stopping_error();
        keep_answer(entry, cJSON_CreateObject());
        error_to_json(&error, entry->answer);
    }
    if (can_answer)
        notify_waiters(entry, true);
    else
        inspect(entry);
}

static void on_idle(uv_idle_t *idle) {
    Inspector *inspector = idle->data;
    uv_idle_stop(idle);
    for (Entry *entry = TAILQ_FIRST(&inspector->due), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, in_due);
        serve_entry(entry);
    }
    forget_unused(inspector, inspector->is_stopped ? 0 : MAX_ENTRIES);
}

void inspector_init(Inspector *inspector, uv_loop_t *loop, const char *program) {
    *inspector = (Inspector){.loop = loop, .program = program};
    TAILQ_INIT(&inspector->entries);
    TAILQ_INIT(&inspector->due);
    uv_idle_init(loop, &inspector->idle);
    inspector->idle.data = inspector;
}

static Entry *new_entry(Inspector *inspector, const char *command, const char *folder) {
    Entry *entry = must_alloc(sizeof *entry);
    *entry = (Entry){inspector, command, .folder = must_copy(folder)};
    TAILQ_INIT(&entry->waiters);
    inspector->entry_count++;
    return entry;
}

static void add_waiter(Entry *entry, InspectionDone *done, InspectionProgress *progress, void *context) {
    TAILQ_INSERT_HEAD(&entry->inspector->entries, entry, in_list);
    Waiter *waiter = must_alloc(sizeof *waiter);
    *waiter = (Waiter){done, progress, context, .is_late = entry->inspection != NULL};
    TAILQ_INSERT_TAIL(&entry->waiters, waiter, in_list);
    entry->inspector->count++;
    make_due(entry);
}

// The entry is in no list.
static Entry *take_entry(Inspector *inspector, const char *command, const char *folder, const char *model) {
    Entry *entry = find_entry(inspector, command, folder, model);
    if (entry) {
        TAILQ_REMOVE(&inspector->entries, entry, in_list);
        return entry;
    }
    entry = new_entry(inspector, command, folder);
    if (model) entry->model = must_copy(model);
    return entry;
}

void inspector_ask_with_progress(Inspector *inspector, const char *command, const char *folder, InspectionDone *done,
                                 InspectionProgress *progress, void *context) {
    add_waiter(take_entry(inspector, command, folder, NULL), done, progress, context);
}

void inspector_check_adapter(Inspector *inspector, const char *adapter, const char *model, InspectionDone *done,
                             InspectionProgress *progress, void *context) {
    add_waiter(take_entry(inspector, "adapter", adapter, model), done, progress, context);
}

void inspector_check_rows(Inspector *inspector, const char *folder, const char *inputs, uv_buf_t rows,
                          InspectionDone *done, void *context) {
    Entry *entry = new_entry(inspector, "preflight", folder);
    entry->inputs = inputs;
    entry->rows = rows;
    add_waiter(entry, done, NULL, context);
}

void inspector_ask(Inspector *inspector, const char *command, const char *folder, InspectionDone *done, void *context) {
    inspector_ask_with_progress(inspector, command, folder, done, NULL, context);
}

bool inspector_is_current(Inspector *inspector, const char *command, const char *folder, double answered_at) {
    const Entry *entry = find_entry(inspector, command, folder, NULL);
    return entry && entry->answered_at <= answered_at && has_current_answer(entry);
}

void inspector_stop(Inspector *inspector) {
    inspector->is_stopped = true;
    Error error = stopping_error();
    Entry *entry;
    TAILQ_FOREACH (entry, &inspector->entries, in_list)
        if (entry->inspection) inspection_abandon(entry->inspection, &error);
    forget_unused(inspector, 0);
    uv_idle_start(&inspector->idle, on_idle);
}
