// Who may make a request.
#pragma once

#include "daemon/http/exchange.h"

// The limit on connections, and the Host and Origin headers.
bool guard_check_connection(Exchange *exchange, Error *error);
// Once it has a route. Also settles whose jobs its jobs are.
bool guard_check_key(Exchange *exchange, Error *error);
bool guard_is_revoked(const Exchange *exchange);

// For a route that is open only in part: whether the client has what the other routes need.
bool guard_check_access(Exchange *exchange, Error *error);
