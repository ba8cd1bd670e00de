#include "client/output/batch/writer.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "client/output/batch/job_values.h"
#include "proto/util/file.h"

enum { MAX_ANSWER_BYTES = 1 << 20 };

// A failure to write only shows that the writer has stopped, and its answer has the cause.
static bool send_bytes(const Subprocess *writer, const void *bytes, size_t size) {
    return descriptor_write(writer->input, bytes, size, "to the writer", &(Error){0});
}

static bool send_line(const Subprocess *writer, const cJSON *json) {
    OWNED_TEXT char *text = cJSON_PrintUnformatted(json), *line = must_format("%s\n", text);
    return send_bytes(writer, line, strlen(line));
}

bool writer_start(Subprocess *writer, const char *format, const char *path, const cJSON *settings, Error *error) {
    *writer = (Subprocess){0};
    if (signal(SIGPIPE, SIG_IGN) == SIG_ERR) return fault(error, "cannot set up signals: %s", strerror(errno));
    OWNED_TEXT char *program = must_format("../lib/latentd/write-%s", format);
    return subprocess_start(writer, (const char *[]){program, path, NULL}, error) && send_line(writer, settings);
}

bool writer_send_job(Subprocess *writer, Collection *collection, const cJSON *job, cJSON *item, Error *error) {
    const cJSON *stored = job_result(job, 0);
    OWNED_TEXT char *name = must_format("the result of job %.0f", json_number(job, "id", 0));
    if (stored && !json_text_is(stored, "kind", "png"))
        return refuse(error, "%s is not a picture; collect the batch into a folder, or a .csv or .jsonl file", name);
    OWNED_MESSAGE Message *result = collection_fetch(collection, job, 0, error);
    if (error->kind != ERROR_NONE) return false;
    const Blob *data = result ? message_blob(result, "data") : NULL;
    json_set_text(item, "name", name);
    if (data)
        json_set_number(item, "size", (double)data->size);
    else
        json_set_text(item, "missing", stored ? "lost" : json_text(job, "state", ""));
    return send_line(writer, item) && (!data || send_bytes(writer, data->data, data->size));
}

bool writer_finish(Subprocess *writer, bool is_whole, Error *error) {
    static const char END[] = "{\"end\": true}\n";
    if (writer->pid == 0) return false;
    is_whole = is_whole && send_bytes(writer, END, strlen(END));
    close(writer->input);
    writer->input = -1;
    size_t size;
    OWNED_TEXT char *text = descriptor_read(writer->output, "the writer's answer", MAX_ANSWER_BYTES, &size, error);
    OWNED_JSON cJSON *answer = text ? cJSON_Parse(text) : NULL;
    if (subprocess_wait(writer) && is_whole) return error->kind == ERROR_NONE;
    return !error_from_json(answer, error) &&
           fault(error, "the program that joins the pictures ended without an answer");
}
