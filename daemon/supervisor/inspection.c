#include "daemon/supervisor/inspection.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/supervisor/exit_status.h"
#include "proto/wire/message.h"

// Hashing may take any time, so the timeout applies to silence and not to the whole run.
enum { SILENCE_LIMIT_MS = 120000, READ_BYTES = 64 << 10, MAX_ANSWER_BYTES = 2 << 20 };

struct Inspection {
    const char *folder;
    InspectionEvents events;
    uv_process_t process;
    uv_pipe_t input, output;
    uv_write_t write;
    uv_timer_t timer;
    int open_handles;
    char *text; // the output's unfinished last line
    size_t size;
    cJSON *answer;
    Error error;
};

static void on_closed(uv_handle_t *handle) {
    Inspection *inspection = handle->data;
    if (--inspection->open_handles > 0) return;
    cJSON *answer = inspection->answer;
    if (!answer) fault(&inspection->error, "latent-worker said nothing about %s", inspection->folder);
    if (inspection->error.kind != ERROR_NONE) {
        cJSON_Delete(answer);
        answer = cJSON_CreateObject();
        error_to_json(&inspection->error, answer);
    }
    InspectionEvents events = inspection->events;
    free(inspection->text);
    free(inspection);
    events.done(events.context, answer);
}

void inspection_abandon(Inspection *inspection, const Error *reason) {
    error_forward(&inspection->error, reason);
    if (!uv_is_closing((uv_handle_t *)&inspection->process))
        (void)uv_process_kill(&inspection->process, SIGKILL); // this fails only if the process has gone
}

static void give_up(Inspection *inspection, const char *why) {
    Error reason = {0};
    refuse(&reason, "cannot inspect %s: %s", inspection->folder, why);
    inspection_abandon(inspection, &reason);
}

static void on_timeout(uv_timer_t *timer) {
    give_up(timer->data, "reading it has made no progress for two minutes");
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

static void take_line(Inspection *inspection, size_t length) {
    OWNED_JSON cJSON *line = json_parse_object(inspection->text, length, "the model's description", &inspection->error);
    inspection->size -= length + 1;
    memmove(inspection->text, inspection->text + length + 1, inspection->size);
    if (json_get(line, "hashed") || json_get(line, "checked")) {
        if (uv_is_active((uv_handle_t *)&inspection->timer))
            uv_timer_start(&inspection->timer, on_timeout, SILENCE_LIMIT_MS, 0);
        if (json_get(line, "hashed")) inspection->events.progress(inspection->events.context, line);
    } else if (!inspection->answer) {
        inspection->answer = json_move(&line);
    }
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer) {
    (void)buffer;
    Inspection *inspection = stream->data;
    if (count > 0) inspection->size += (size_t)count;
    for (const char *end; count > 0 && (end = memchr(inspection->text, '\n', inspection->size));)
        take_line(inspection, (size_t)(end - inspection->text));
    if (inspection->size > MAX_ANSWER_BYTES) give_up(inspection, "it has too many tensors that no role uses");
    if (count < 0 || inspection->size > MAX_ANSWER_BYTES) uv_close((uv_handle_t *)stream, on_closed);
}

// A write fails only if the process has ended, and its answer or its status says why.
static void on_written(uv_write_t *write, int status) {
    (void)status;
    uv_close((uv_handle_t *)write->handle, on_closed);
}

static void write_input(Inspection *inspection, uv_buf_t input) {
    int status = input.len ? uv_write(&inspection->write, (uv_stream_t *)&inspection->input, &input, 1, on_written) : 0;
    if (status != 0) give_up(inspection, uv_strerror(status));
    if (status != 0 || !input.len) uv_close((uv_handle_t *)&inspection->input, on_closed);
}

Inspection *inspection_start(uv_loop_t *loop, const char *program, WorkerCommand command, InspectionEvents events) {
    Inspection *inspection = must_alloc(sizeof *inspection);
    *inspection = (Inspection){command.folder, events, .open_handles = 4};
    uv_pipe_init(loop, &inspection->input, false);
    uv_pipe_init(loop, &inspection->output, false);
    uv_timer_init(loop, &inspection->timer);
    const char *arguments[] = {program, command.command, command.folder, command.more[0], command.more[1], NULL};
    uv_stdio_container_t descriptors[] = {
        [STDIN_FILENO] = {UV_CREATE_PIPE | UV_READABLE_PIPE, .data.stream = (uv_stream_t *)&inspection->input},
        [STDOUT_FILENO] = {UV_CREATE_PIPE | UV_WRITABLE_PIPE, .data.stream = (uv_stream_t *)&inspection->output},
        [STDERR_FILENO] = {UV_INHERIT_FD, .data.fd = STDERR_FILENO},
    };
    uv_process_options_t options = {.exit_cb = on_process_exit,
                                    .file = program,
                                    .args = (char **)arguments,
                                    .stdio_count = COUNT_OF(descriptors),
                                    .stdio = descriptors};
    int status = uv_spawn(loop, &inspection->process, &options);
    inspection->process.data = inspection->input.data = inspection->output.data = inspection->timer.data = inspection;
    if (status == 0) {
        uv_timer_start(&inspection->timer, on_timeout, SILENCE_LIMIT_MS, 0);
        status = uv_read_start((uv_stream_t *)&inspection->output, on_allocate, on_read);
        if (status != 0) give_up(inspection, uv_strerror(status));
    } else {
        fault(&inspection->error, "cannot start %s: %s", program, uv_strerror(status));
        on_process_exit(&inspection->process, 0, 0);
    }
    if (status != 0) uv_close((uv_handle_t *)&inspection->output, on_closed);
    write_input(inspection, status == 0 ? command.input : (uv_buf_t){0});
    return inspection;
}
