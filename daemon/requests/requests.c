#include "daemon/requests/requests.h"

enum { MAX_PENDING = 4096, MAX_PENDING_MB = 2048 };

bool requests_have_room(const Requests *requests, const Message *request, Error *error) {
    size_t bytes = requests->pending_bytes + message_blob_bytes(request);
    return (requests->inspector->count < MAX_PENDING && bytes >> 20 < MAX_PENDING_MB) ||
           fault(error, "the daemon has its limit of %d requests, or %d MB, to read; try again, or submit one batch",
                 MAX_PENDING, MAX_PENDING_MB);
}

void requests_reply(Requests *requests, const Peer *client, const Message *request, Message *answer, Error *error) {
    if (!db_finish(requests->store->db, error)) message_free(&answer);
    if (!answer) answer = message_refusal(error);
    if (request) json_set_copy(answer->header, "tag", json_get(request->header, "tag"));
    link_reply(client, answer); // a client that has left needs no answer
    message_free(&answer);
}

int64_t requests_owner_of(const Requests *requests, const Peer *client) {
    return access_owner_of(requests->access, &client->key);
}
