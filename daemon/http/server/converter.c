#include "daemon/http/server/converter.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/supervisor/exit_status.h"

enum { MAX_ARGUMENTS = 8, READ_BYTES = 64 << 10 };

struct Converter {
    Converters *converters;
    const char *command;
    void (*wake)(void *context); // NULL once it is abandoned
    void *context;
    uv_process_t process;
    uv_pipe_t input, output;
    uv_write_t write;
    Buffer unwritten, made;
    char block[READ_BYTES];
    bool input_ends, is_held;
    int open_handles;
    Error error;
    TAILQ_ENTRY(Converter) in_list;
};

void converters_init(Converters *converters, uv_loop_t *loop, const Inspector *inspector) {
    *converters = (Converters){.loop = loop, .inspector = inspector};
    TAILQ_INIT(&converters->list);
}

static void free_converter(Converter *converter) {
    TAILQ_REMOVE(&converter->converters->list, converter, in_list);
    buffer_clear(&converter->unwritten);
    buffer_clear(&converter->made);
    free(converter);
}

void converters_release(Converters *converters) {
    for (Converter *converter = TAILQ_FIRST(&converters->list), *next; converter; converter = next) {
        next = TAILQ_NEXT(converter, in_list);
        free_converter(converter);
    }
}

int converters_count(const Converters *converters, const char *command) {
    int count = 0;
    const Converter *converter;
    TAILQ_FOREACH (converter, &converters->list, in_list)
        if (strcmp(converter->command, command) == 0) count++;
    return count;
}

static void wake(const Converter *converter) {
    if (converter->wake) converter->wake(converter->context);
}

static void on_closed(uv_handle_t *handle) {
    Converter *converter = handle->data;
    wake(converter);
    if (--converter->open_handles == 0 && !converter->wake) free_converter(converter);
}

static void close_once(void *handle) {
    if (!uv_is_closing(handle)) uv_close(handle, on_closed);
}

static void on_process_exit(uv_process_t *process, int64_t status, int signal) {
    Converter *converter = process->data;
    OWNED_TEXT char *how = describe_exit(status, signal);
    if (status || signal) fault(&converter->error, "cannot convert the result: latent-worker %s", how);
    close_once(process);
    close_once(&converter->input);
}

static void on_allocate(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
    (void)suggested;
    *buffer = uv_buf_init(((Converter *)handle->data)->block, READ_BYTES);
}

static void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer) {
    Converter *converter = stream->data;
    if (count < 0 || (count > 0 && !buffer_append(&converter->made, buffer->base, (size_t)count, &converter->error)))
        close_once(stream);
    wake(converter);
}

Converter *converter_start(Converters *converters, const char *const *arguments, void (*wake_up)(void *context),
                           void *context) {
    Converter *converter = must_alloc(sizeof *converter);
    *converter = (Converter){converters, arguments[0], wake_up, context, .open_handles = 3};
    TAILQ_INSERT_TAIL(&converters->list, converter, in_list);
    const char *command[MAX_ARGUMENTS + 2] = {converters->inspector->program};
    for (int i = 0; i < MAX_ARGUMENTS && arguments[i]; i++) command[i + 1] = arguments[i];
    uv_pipe_init(converters->loop, &converter->input, false);
    uv_pipe_init(converters->loop, &converter->output, false);
    uv_stdio_container_t descriptors[] = {
        [STDIN_FILENO] = {UV_CREATE_PIPE | UV_READABLE_PIPE, .data.stream = (uv_stream_t *)&converter->input},
        [STDOUT_FILENO] = {UV_CREATE_PIPE | UV_WRITABLE_PIPE, .data.stream = (uv_stream_t *)&converter->output},
        [STDERR_FILENO] = {UV_INHERIT_FD, .data.fd = STDERR_FILENO},
    };
    int status = uv_spawn(converters->loop, &converter->process,
                          &(uv_process_options_t){on_process_exit, command[0], (char **)command,
                                                  .stdio_count = COUNT_OF(descriptors), .stdio = descriptors});
    converter->process.data = converter->input.data = converter->output.data = converter->write.data = converter;
    if (status != 0) close_once(&converter->process);
    if (status == 0) status = uv_read_start((uv_stream_t *)&converter->output, on_allocate, on_read);
    if (status == 0) return converter;
    fault(&converter->error, "cannot start %s: %s", command[0], uv_strerror(status));
    close_once(&converter->input);
    close_once(&converter->output);
    return converter;
}

void converter_abandon(Converter **converter) {
    Converter *abandoned = *converter;
    *converter = NULL;
    if (!abandoned) return;
    abandoned->wake = NULL;
    close_once(&abandoned->output); // if it is held, its end would never be read
    if (!uv_is_closing((uv_handle_t *)&abandoned->process))
        (void)uv_process_kill(&abandoned->process, SIGKILL); // this fails only if the process has gone
    if (abandoned->open_handles == 0) free_converter(abandoned);
}

bool converter_wants_input(const Converter *converter) {
    return converter->unwritten.size == 0 && !converter->input_ends && !uv_is_closing((uv_handle_t *)&converter->input);
}

// A write fails only if the process has ended, and its status says why.
static void on_written(uv_write_t *write, int status) {
    Converter *converter = write->data;
    buffer_clear(&converter->unwritten);
    if (status != 0 || converter->input_ends) close_once(&converter->input);
    wake(converter);
}

void converter_feed(Converter *converter, const void *bytes, size_t size) {
    if (size == 0 || !converter_wants_input(converter)) return;
    if (!buffer_append(&converter->unwritten, bytes, size, &converter->error)) {
        close_once(&converter->input);
        return;
    }
    uv_buf_t buffer = {converter->unwritten.bytes, size};
    int status = uv_write(&converter->write, (uv_stream_t *)&converter->input, &buffer, 1, on_written);
    if (status != 0) on_written(&converter->write, status);
}

void converter_end_input(Converter *converter) {
    converter->input_ends = true;
    if (converter->unwritten.size == 0) close_once(&converter->input);
}

void converter_hold_output(Converter *converter, bool is_held) {
    uv_stream_t *output = (uv_stream_t *)&converter->output;
    if (is_held == converter->is_held || uv_is_closing((uv_handle_t *)output)) return;
    converter->is_held = is_held;
    int status = is_held ? uv_read_stop(output) : uv_read_start(output, on_allocate, on_read);
    if (status == 0) return;
    fault(&converter->error, "cannot read the converted result: %s", uv_strerror(status));
    close_once(output);
}

Buffer *converter_output(Converter *converter) {
    return &converter->made;
}

bool converter_has_ended(const Converter *converter, Error *error) {
    if (converter->open_handles == 0 && converter->error.kind != ERROR_NONE) fault(error, "%s", converter->error.text);
    return converter->open_handles == 0;
}
