// `latentd --http`: a web page, an OpenAI-compatible API, job routes and metrics. docs/http.md is their manual.
//
// It is one more client of the daemon, which happens to live in it: each route makes the requests of docs/protocol.md,
// with a remote client's rights. So jobs are admitted, followed and cancelled as the command line's are.
#pragma once

#include "daemon/requests/requests.h"

typedef struct Http Http;

// Connections wait in the socket until http_serve. NULL after a failure.
Http *http_open(Requests *requests, uv_loop_t *loop, Error *error);
bool http_serve(Http *http, Error *error);
// Tells those who are waiting, and closes every connection.
void http_stop(Http *http);
// After the loop has closed its handles.
void http_release(Http **http);
