#include "daemon/http/server/cors.h"

#include <string.h>

bool cors_allows(const HttpSettings *settings, const char *origin) {
    const cJSON *allowed;
    cJSON_ArrayForEach (allowed, settings->cors_origins)
        if (strcmp(allowed->valuestring, "*") == 0 || strcasecmp(allowed->valuestring, origin) == 0) return true;
    return false;
}

bool cors_begin(Exchange *exchange, const char *method) {
    const HttpSettings *settings = exchange->http->settings;
    Response *response = &exchange->response;
    const char *origin = exchange_header(exchange, "Origin");
    response->varies_by_origin = settings->cors_origins->child != NULL;
    if (!origin || !*origin || !cors_allows(settings, origin)) return false;
    response->allowed_origin = origin;
    if (strcmp(method, "OPTIONS") != 0 || !exchange_header(exchange, "Access-Control-Request-Method")) return false;
    respond_bytes(response, MHD_HTTP_NO_CONTENT, NULL, "", 0);
    response_header(response, "Access-Control-Allow-Methods", "GET, POST, DELETE");
    response_header(response, "Access-Control-Allow-Headers", "Authorization, *"); // * alone leaves that one out
    response_header(response, "Access-Control-Max-Age", "600");
    return true;
}
