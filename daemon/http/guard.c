#include "daemon/http/guard.h"

#include <arpa/inet.h>
#include <string.h>

#include "daemon/entrance.h"
#include "daemon/http/routes.h"

static bool is_listed(const HttpSettings *settings, const char *host) {
    const cJSON *name;
    cJSON_ArrayForEach (name, settings->hosts)
        if (strcasecmp(name->valuestring, host) == 0) return true;
    return false;
}

// A stranger's name may lead here too, by DNS rebinding, and the browser would then let that site read the answers. An
// address cannot be rebound.
static bool is_own_host(const HttpSettings *settings, const char *authority) {
    Endpoint named = {0};
    return endpoint_parse(authority, "", &named, &(Error){0}) &&
           (*named.host == '[' || inet_pton(AF_INET, named.host, &(struct in_addr){0}) == 1 ||
            strcasecmp(named.host, "localhost") == 0 || strcasecmp(named.host, settings->listen.host) == 0 ||
            is_listed(settings, named.host));
}

// A proxy may have changed the Host, so a listed name is as good.
static bool is_own_origin(const HttpSettings *settings, const char *origin, const char *host) {
    const char *scheme_end = strstr(origin, "://");
    Endpoint named = {0};
    return scheme_end && ((host && strcasecmp(scheme_end + 3, host) == 0) ||
                          (endpoint_parse(scheme_end + 3, "", &named, &(Error){0}) && is_listed(settings, named.host)));
}

bool guard_check_connection(Exchange *exchange, Error *error) {
    const HttpSettings *settings = exchange->http->settings;
    const char *host = exchange_header(exchange, "Host"), *origin = exchange_header(exchange, "Origin");
    if (exchange->http->connections > settings->connections)
        return deny(exchange, MHD_HTTP_TOO_MANY_REQUESTS, error,
                    "the daemon has its limit of %d connections; try again, or raise `connections` under [http]",
                    settings->connections);
    if (host && !is_own_host(settings, host))
        return deny(
            exchange, MHD_HTTP_FORBIDDEN, error,
            "the daemon does not answer to the name \"%.100s\"; add it to `hosts` under [http] in its config file",
            host);
    return !origin || is_own_origin(settings, origin, host) ||
           deny(exchange, MHD_HTTP_FORBIDDEN, error,
                "pages from \"%.100s\" may not use this daemon; open its own page, or call it from a server", origin);
}

bool guard_check_access(Exchange *exchange, Error *error) {
    if (exchange->has_key || !http_settings_need_key(exchange->http->settings)) return true;
    exchange->code = "invalid_api_key";
    return deny(exchange, MHD_HTTP_UNAUTHORIZED, error, "%s; `latent invite api` makes one",
                exchange_header(exchange, "Authorization") ? "that API key is unknown or was revoked"
                                                           : "give an API key, as `Authorization: Bearer KEY`");
}

// Only digests are compared, so the time that it takes says nothing about a key.
bool guard_check_key(Exchange *exchange, Error *error) {
    static const char scheme[] = "Bearer ";
    const char *header = exchange_header(exchange, "Authorization");
    const char *token = header && strncasecmp(header, scheme, strlen(scheme)) == 0 ? header + strlen(scheme) : "";
    token += strspn(token, " ");
    Digest digest = digest_of(token, strcspn(token, " \t"));
    const char *name = entrance_api_key(exchange->http->requests->entrance, &digest);
    exchange->has_key = name;
    if (name) exchange->peer.key = digest;
    exchange->submitter = name ? must_format("http:%s", name) : must_copy("http");
    return exchange->route->is_open || guard_check_access(exchange, error);
}

bool guard_is_revoked(const Exchange *exchange) {
    return exchange->has_key && !entrance_api_key(exchange->http->requests->entrance, &exchange->peer.key);
}
