// Cross-origin resource sharing, for the pages of the origins that `cors_origins` lists.
#pragma once

#include "daemon/http/server/exchange.h"

bool cors_allows(const HttpSettings *settings, const char *origin);

// Has the response, even an error, say whether the calling page may read it. Returns true if the request was a
// preflight, which carries no key and is answered here.
bool cors_begin(Exchange *exchange, const char *method);
