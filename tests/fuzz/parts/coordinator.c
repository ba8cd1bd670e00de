#include "tests/fuzz/parts/coordinator.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/coordinator.h"
#include "proto/settings/environment.h"
#include "proto/util/file.h"
#include "tests/fuzz/support.h"

static void *serve(void *unused) {
    (void)unused;
    Error error = {0};
    if (coordinator_run((CoordinatorOptions){"state", .flags.file = "latentd.conf"}, &error)) _exit(0); // on a signal
    log_failure("%s", error.text);
    abort();
}

Link *coordinator_link(void) {
    static Link *link;
    if (link) return link;
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve, NULL) != 0) abort();
    while (!file_exists("state/" STATE_SOCKET_FILE)) usleep(1000);
    link = link_connect("ipc://state/" STATE_SOCKET_FILE, &(Error){0});
    assert(link);
    OWNED_MESSAGE Message *accepted = ask(FIRST_JOB);
    return link;
}

Message *receive(Link *link) {
    Message *message = NULL;
    Error error = {0};
    for (LinkResult result; (result = link_receive(link, NULL, &message, &error)) != LINK_MESSAGE;)
        if (result != LINK_EMPTY || !link_wait(&link, 1, NULL, 0, -1, &error)) abort();
    return message;
}

Message *message_from_json(const cJSON *members) {
    Message *message = message_new(MESSAGE_UNKNOWN);
    json_merge(message->header, members);
    message->type = message_type_named(json_text(members, "type", ""));
    OWNED_JSON cJSON *blobs = cJSON_DetachItemFromObject(message->header, "blob");
    cJSON_DeleteItemFromObject(message->header, "blobs");
    const cJSON *blob;
    cJSON_ArrayForEach (blob, blobs)
        if (cJSON_IsObject(blobs) && cJSON_IsString(blob))
            message_add_bytes(message, blob->string, blob->valuestring, strlen(blob->valuestring), &(Error){0});
    return message;
}

void send_json(Link *link, const char *json) {
    OWNED_JSON cJSON *members = cJSON_Parse(json);
    OWNED_MESSAGE Message *message = message_from_json(members);
    if (!link_send(link, NULL, message, &(Error){0})) abort();
}

Message *ask(const char *json) {
    send_json(coordinator_link(), json);
    Message *answer = receive(coordinator_link());
    if (answer->type == MESSAGE_REFUSED) log_failure("%s: %s", json, json_text(answer->header, "error", ""));
    assert(answer->type != MESSAGE_REFUSED);
    return answer;
}

void clear_queue(void) {
    for (;;) {
        OWNED_MESSAGE Message *page = ask("{\"type\": \"list\", \"after\": 1, \"limit\": 1}");
        OWNED_JSON cJSON *jobs = message_json(page, "jobs");
        if (!jobs->child) return;
        const cJSON *batch = json_get(jobs->child, "batch");
        OWNED_TEXT char *id = cJSON_PrintUnformatted(batch ? batch : json_get(jobs->child, "id"));
        OWNED_TEXT char *request = must_format("{\"type\": \"remove\", \"ids\": [%s]}", id);
        OWNED_MESSAGE Message *removed = ask(request);
    }
}
