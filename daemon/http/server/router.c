#include "daemon/http/server/router.h"

#include <stdlib.h>
#include <string.h>

#include "proto/util/text.h"

// Sets the captures as it goes. A trailing slash is ignored.
static bool matches(Exchange *exchange, const char *pattern, const char *path) {
    for (char **capture = exchange->captures; *pattern; pattern++) {
        if (*pattern != '*' && *pattern != *path++) return false;
        if (*pattern != '*') continue;
        bool is_rest = pattern[1] == '*';
        size_t length = is_rest ? strlen(path) : strcspn(path, "/");
        if (length == 0) return false;
        *capture++ = utf8_repair(path, length, NULL);
        path += length;
        if (is_rest) pattern++;
    }
    return !*path || strcmp(path, "/") == 0;
}

static void forget_captures(Exchange *exchange) {
    for (int i = 0; i < COUNT_OF(exchange->captures); i++) {
        free(exchange->captures[i]);
        exchange->captures[i] = NULL;
    }
}

static enum MHD_Result check_parameter(void *context, enum MHD_ValueKind kind, const char *name, const char *value) {
    (void)kind;
    Exchange *exchange = context;
    const char *known = exchange->route->query;
    if (!text_lists(known, name))
        refuse(&exchange->body.deferred_error, "this route has no parameter \"%.60s\"; it has%s", name,
               *known ? known : " none");
    else if (!value || value != exchange_query(exchange, name))
        refuse(&exchange->body.deferred_error, "the parameter %s needs one value", name);
    return MHD_YES;
}

// Whether the path would be a route's if it began with exactly one /v1.
static bool has_wrong_base(Exchange *exchange, const char *path) {
    while (text_starts_with(path, "/v1/")) path += strlen("/v1");
    OWNED_TEXT char *mended = must_format("/v1%s", path);
    for (const Route *route = exchange->http->routes; route->method; route++) {
        forget_captures(exchange);
        if (matches(exchange, route->pattern, mended)) return true;
    }
    return false;
}

bool router_match(Exchange *exchange, const char *method, const char *path, Error *error) {
    OWNED_TEXT char *others = NULL;
    for (const Route *route = exchange->http->routes; route->method; route++) {
        forget_captures(exchange);
        if (!matches(exchange, route->pattern, path)) continue;
        if (strcmp(route->method, strcmp(method, "HEAD") == 0 ? "GET" : method) != 0) {
            text_list_add(&others, route->method);
            continue;
        }
        exchange->route = route;
        if (route->query)
            MHD_get_connection_values(exchange->response.connection, MHD_GET_ARGUMENT_KIND, check_parameter, exchange);
        return true;
    }
    if (others)
        return deny(&exchange->response, MHD_HTTP_METHOD_NOT_ALLOWED, error, "%.100s takes %s, not %.20s", path, others,
                    method);
    exchange->response.code = "unknown_url";
    return deny(&exchange->response, MHD_HTTP_NOT_FOUND, error, "latentd has no route %.100s; %s", path,
                has_wrong_base(exchange, path) ? "a client's base URL must end in one /v1"
                                               : "/openapi.json lists those that it has");
}
