// The `messages` of a node, in JSON, once a job has been given to its workers.
#include <stdlib.h>

#include "proto/wire/link_tcp.h"
#include "tests/fuzz/parts/coordinator.h"
#include "tests/fuzz/support.h"

#define WORKER(number, role) "{\"slot\": " #number ", \"pid\": " #number ", \"role\": \"" role "\", \"state\": \"up\"}"

static Link *connect_as_node(void) {
    OWNED_MESSAGE Message *answer = ask("{\"type\": \"invite\", \"kind\": \"node\"}");
    Invitation invitation;
    Error error = {0};
    if (!invitation_read(&invitation, json_text(answer->header, "url", ""), "the URL", &error)) abort();
    return link_connect_invited(&invitation, &error);
}

static Message *receive_until(Link *link, MessageType type) {
    for (;;) {
        OWNED_MESSAGE Message *message = receive(link);
        if (message->type == type) return message_move(&message);
    }
}

// Returns the first `prepare`.
static Message *join(Link *link) {
    OWNED_TEXT char *joining =
        must_format("{\"type\": \"join\", \"name\": \"n\", \"via\": \"127.0.0.1\", \"instance\": \"%064d\", "
                    "\"capabilities\": [\"full_fingerprint\"]}",
                    0);
    send_json(link, joining);
    send_json(link, "{\"type\": \"machine\", \"kernels\": [\"portable\"], \"workers\": [" WORKER(
                        1, "vision") "," WORKER(2, "text") "," WORKER(3, "head") "," WORKER(4, "vae") "]}");
    OWNED_MESSAGE Message *offer = receive_until(link, MESSAGE_PROVIDE);
    OWNED_TEXT char *holding =
        must_format("{\"type\": \"holding\", \"state\": \"ready\", \"path\": \"/model\", \"offer\": \"%s\"}",
                    json_text(offer->header, "offer", ""));
    send_json(link, holding);
    Message *prepare = receive_until(link, MESSAGE_PREPARE);
    json_set_copy(prepare->header, "offer", json_get(offer->header, "offer"));
    return prepare;
}

// A node is refused any request, and that refusal shows that all before it was handled.
static void leave(Link *link) {
    static int turn;
    send_json(link, "{\"type\": \"leave\"}");
    OWNED_TEXT char *marker = must_format("{\"type\": \"list\", \"tag\": %d}", ++turn);
    send_json(link, marker);
    for (bool is_done = false; !is_done;) {
        OWNED_MESSAGE Message *refusal = receive_until(link, MESSAGE_REFUSED);
        is_done = json_int(refusal->header, "tag", 0) == turn;
    }
}

// A job that has finished stays running while its results are written.
static cJSON *list_settled_jobs(void) {
    for (;;) {
        OWNED_MESSAGE Message *page = ask("{\"type\": \"list\", \"full\": true}");
        OWNED_JSON cJSON *jobs = message_json(page, "jobs");
        assert(cJSON_GetArraySize(jobs) == 1);
        if (!json_text_is(jobs->child, "state", "running")) return json_move(&jobs);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static Link *link;
    if (!link) link = connect_as_node();
    OWNED_JSON cJSON *input = input_object(bytes, size);
    if (!input) return 0;
    OWNED_MESSAGE Message *prepare = join(link);
    const cJSON *messages = json_get(input, "messages"), *members;
    cJSON_ArrayForEach (members, messages) {
        if (!cJSON_IsObject(members) || json_get(members, "tag")) continue;
        OWNED_MESSAGE Message *message = message_from_json(members);
        static const char *const known[] = {"id", "attempt", "offer"};
        for (int i = 0; i < COUNT_OF(known); i++)
            if (!json_get(members, known[i]))
                json_set_copy(message->header, known[i], json_get(prepare->header, known[i]));
        link_send(link, NULL, message, &(Error){0});
    }
    leave(link);

    OWNED_JSON cJSON *jobs = list_settled_jobs();
    if (json_text_is(jobs->child, "state", "queued") && !json_get(jobs->child, "error")) return 0;
    OWNED_TEXT char *removal =
        must_format("{\"type\": \"remove\", \"ids\": [%.0f]}", json_number(jobs->child, "id", 0));
    message_free(&(Message *){ask(removal)});
    message_free(&(Message *){ask(FIRST_JOB)});
    return 0;
}
