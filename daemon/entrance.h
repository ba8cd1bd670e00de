// The coordinator's TCP port. The key that a message came with decides whether it is a node's, a client's, or refused.
#pragma once

#include "daemon/fleet/members.h"
#include "daemon/requests/requests.h"

typedef struct Entrance {
    Requests *requests;
    Members *members;

    Link *link; // NULL unless the config says to listen
    LinkWatch watch;
    KeyPair own;
    cJSON *keys;   // {name, kind} by public key
    int http_port; // once that is open
} Entrance;

// Takes the members above the gap from `entrance`. Messages wait in the socket until entrance_serve.
bool entrance_open(Entrance *entrance, Error *error);
bool entrance_serve(Entrance *entrance, uv_loop_t *loop, Error *error);
// After the loop has closed its handles.
void entrance_close(Entrance *entrance);

// Adds `name`, `url` and for the API `token` to the answer. `name` may be NULL; so may `host`, which is HOST or
// HOST:PORT.
bool entrance_invite(Entrance *entrance, const char *kind, const char *name, const char *host, Message *answer,
                     Error *error);
// The name of the API key with that digest, or NULL.
const char *entrance_api_key(const Entrance *entrance, const Digest *digest);

// Whoever has come with that key is cut off at once.
bool entrance_revoke(Entrance *entrance, const char *name, Error *error);
