#include "daemon/inspector.h"

#include <stdlib.h>
#include <unistd.h>

#include "daemon/child.h"
#include "proto/message.h"

enum { AT_ONCE = 4, TIME_LIMIT_MS = 120000, READ_BYTES = 64 << 10, MAX_DESCRIPTION_BYTES = 2 << 20 };

struct Inspection {
    Inspector *inspector;
    const char *command;
    char *folder;
    InspectionDone *done;
    void *context;
    uv_process_t process;
    uv_pipe_t output;
    uv_timer_t timer;
    int open_handles; // 0 before it starts
    char *text;
    size_t size;
    Error error;
    TAILQ_ENTRY(Inspection) in_list;
};

static void start_waiting_inspections(Inspector *inspector);

static void finish(Inspection *inspection) {
    Inspector *inspector = inspection->inspector;
    Error *error = &inspection->error;
    OWNED_JSON cJSON *description = NULL;
    if (inspection->size == 0) fault(error, "latent-worker said nothing about %s", inspection->folder);
    if (error->kind == ERROR_NONE)
        description = json_parse_object(inspection->text, inspection->size, "the model's description", error);
    if (!description) {
        description = cJSON_CreateObject();
        error_to_json(error, description);
    }
    TAILQ_REMOVE(&inspector->inspections, inspection, in_list);
    inspector->count--;
    inspection->done(inspection->context, description);
    free(inspection->text);
    free(inspection->folder);
    free(inspection);
}

static void on_closed(uv_handle_t *handle) {
    Inspection *inspection = handle->data;
    Inspector *inspector = inspection->inspector;
    if (--inspection->open_handles > 0) return;
    inspector->running--;
    finish(inspection);
    start_waiting_inspections(inspector);
}

static void abandon(Inspection *inspection, const char *reason) {
    refuse(&inspection->error, "cannot inspect %s: %s", inspection->folder, reason);
    if (!uv_is_closing((uv_handle_t *)&inspection->process))
        (void)uv_process_kill(&inspection->process, SIGKILL); // fails only if it is gone
}

static void on_timeout(uv_timer_t *timer) {
    abandon(timer->data, "reading it took more than two minutes");
}

static void on_process_exit(uv_process_t *process, int64_t status, int signal) {
    Inspection *inspection = process->data;
    OWNED_TEXT char *how = describe_exit(status, signal);
    if (status || signal) fault(&inspection->error, "cannot inspect %s: latent-worker %s", inspection->folder, how);
    uv_close((uv_handle_t *)process, on_closed);
    uv_close((uv_handle_t *)&inspection->timer, on_closed);
}

static void on_allocate(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
    (void)suggested;
    Inspection *inspection = handle->data;
    inspection->text = must_resize(inspection->text, inspection->size + READ_BYTES, 1);
    *buffer = uv_buf_init(inspection->text + inspection->size, READ_BYTES);
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer) {
    (void)buffer;
    Inspection *inspection = stream->data;
    if (count > 0) inspection->size += (size_t)count;
    if (inspection->size > MAX_DESCRIPTION_BYTES) abandon(inspection, "it has too many tensors that no role uses");
    if (count < 0 || inspection->size > MAX_DESCRIPTION_BYTES) uv_close((uv_handle_t *)stream, on_closed);
}

static void start(Inspection *inspection) {
    Inspector *inspector = inspection->inspector;
    uv_pipe_init(inspector->loop, &inspection->output, false);
    uv_timer_init(inspector->loop, &inspection->timer);
    const char *arguments[] = {inspector->program, inspection->command, inspection->folder, NULL};
    uv_stdio_container_t descriptors[] = {
        [STDOUT_FILENO] = {UV_CREATE_PIPE | UV_WRITABLE_PIPE, .data.stream = (uv_stream_t *)&inspection->output},
        [STDERR_FILENO] = {UV_INHERIT_FD, .data.fd = STDERR_FILENO},
    };
    uv_process_options_t options = {.exit_cb = on_process_exit,
                                    .file = inspector->program,
                                    .args = (char **)arguments,
                                    .stdio_count = COUNT_OF(descriptors),
                                    .stdio = descriptors};
    int status = uv_spawn(inspector->loop, &inspection->process, &options);
    inspection->process.data = inspection->output.data = inspection->timer.data = inspection;
    inspection->open_handles = 3;
    inspector->running++;
    if (status == 0) {
        uv_timer_start(&inspection->timer, on_timeout, TIME_LIMIT_MS, 0);
        status = uv_read_start((uv_stream_t *)&inspection->output, on_allocate, on_read);
        if (status != 0) abandon(inspection, uv_strerror(status));
    } else {
        fault(&inspection->error, "cannot start %s: %s", inspector->program, uv_strerror(status));
        on_process_exit(&inspection->process, 0, 0);
    }
    if (status != 0) uv_close((uv_handle_t *)&inspection->output, on_closed);
}

static void start_waiting_inspections(Inspector *inspector) {
    Inspection *inspection;
    TAILQ_FOREACH (inspection, &inspector->inspections, in_list)
        if (inspection->open_handles == 0 && inspector->running < AT_ONCE) start(inspection);
}

void inspector_init(Inspector *inspector, uv_loop_t *loop, const char *program) {
    *inspector = (Inspector){.loop = loop, .program = program};
    TAILQ_INIT(&inspector->inspections);
}

void inspector_ask(Inspector *inspector, const char *command, const char *folder, InspectionDone *done, void *context) {
    Inspection *inspection = must_alloc(sizeof *inspection);
    *inspection = (Inspection){inspector, command, must_copy(folder), done, .context = context};
    TAILQ_INSERT_TAIL(&inspector->inspections, inspection, in_list);
    inspector->count++;
    start_waiting_inspections(inspector);
}

void inspector_stop(Inspector *inspector) {
    for (Inspection *inspection = TAILQ_FIRST(&inspector->inspections), *next; inspection; inspection = next) {
        next = TAILQ_NEXT(inspection, in_list);
        fault(&inspection->error, "the daemon is stopping");
        if (inspection->open_handles > 0)
            abandon(inspection, "");
        else
            finish(inspection);
    }
}
