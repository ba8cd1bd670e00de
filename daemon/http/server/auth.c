#include "daemon/http/server/auth.h"

#include <arpa/inet.h>
#include <string.h>
#include <unistd.h>

#include "daemon/http/server/accounts.h"
#include "daemon/http/server/cors.h"
#include "daemon/http/server/router.h"

static bool is_listed(const HttpSettings *settings, const char *host) {
    const cJSON *name;
    cJSON_ArrayForEach (name, settings->hosts)
        if (strcasecmp(name->valuestring, host) == 0) return true;
    return false;
}

// By DNS rebinding another site's name may lead here too, and the browser would then let that site read the answers. A
// numeric address cannot be rebound.
static bool is_own_host(const HttpSettings *settings, const char *authority) {
    Endpoint named = {0};
    return endpoint_parse(authority, "", &named, &(Error){0}) &&
           (*named.host == '[' || inet_pton(AF_INET, named.host, &(struct in_addr){0}) == 1 ||
            strcasecmp(named.host, "localhost") == 0 || strcasecmp(named.host, settings->listen.host) == 0 ||
            is_listed(settings, named.host));
}

// A proxy may have rewritten the Host header, so an origin that is listed in `hosts` is accepted too.
static bool is_own_origin(const HttpSettings *settings, const char *origin, const char *host) {
    const char *scheme_end = strstr(origin, "://");
    Endpoint named = {0};
    return scheme_end && ((host && strcasecmp(scheme_end + 3, host) == 0) ||
                          (endpoint_parse(scheme_end + 3, "", &named, &(Error){0}) && is_listed(settings, named.host)));
}

static bool is_over_loopback(const Exchange *exchange) {
    const struct sockaddr *address =
        MHD_get_connection_info(exchange->response.connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr;
    if (address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    const struct in6_addr *host = &((const struct sockaddr_in6 *)address)->sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(host) || (IN6_IS_ADDR_V4MAPPED(host) && host->s6_addr[12] == IN_LOOPBACKNET);
}

static bool is_still_served(const Exchange *exchange) {
    HttpReach reach = exchange->http->settings->reach;
    return reach == REACH_AS_BOUND || exchange->route->is_probe ||
           (reach == REACH_LOOPBACK && is_over_loopback(exchange));
}

// Returns the status to refuse the request with, or 0.
static int check_source(const Exchange *exchange, Error *error) {
    const HttpSettings *settings = exchange->http->settings;
    const char *host = exchange_header(exchange, "Host"), *origin = exchange_header(exchange, "Origin");
    if (!is_still_served(exchange)) {
        refuse(error,
               "the daemon's settings no longer allow this connection; restart it to have it listen as they say");
        return MHD_HTTP_SERVICE_UNAVAILABLE;
    }
    if (host && !is_own_host(settings, host))
        refuse(error,
               "the daemon does not answer to the name \"%.100s\"; add it to `hosts` under [http] in its config file",
               host);
    else if (origin && !is_own_origin(settings, origin, host) && !cors_allows(settings, origin))
        refuse(error,
               "pages from \"%.100s\" may not use this daemon; open its own page, or add that to `cors_origins` under "
               "[http]",
               origin);
    return error->kind == ERROR_NONE ? 0 : MHD_HTTP_FORBIDDEN;
}

static const char *admitted_group(const Exchange *exchange) {
    const Config *config = exchange->http->requests->config;
    return *config->network.group && !config->is_group_withdrawn ? config->network.group : NULL;
}

// The socket of a proxy or a tunnel says who runs that, and nothing of who is calling.
static bool check_is_direct(const Exchange *exchange, Error *reason) {
    static const char *const MARKS[] = {"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP", "Via"};
    for (int i = 0; i < COUNT_OF(MARKS); i++)
        if (exchange_header(exchange, MARKS[i])) return refuse(reason, "a request through a proxy needs a key");
    return true;
}

static AuthGrant authorise_account(const Exchange *exchange, Error *reason) {
    const char *group = admitted_group(exchange);
    uid_t user;
    if (http_settings_need_key(exchange->http->settings) || !check_is_direct(exchange, reason) ||
        !account_of_peer(http_connection_of(exchange->response.connection)->descriptor, &user, reason))
        return GRANT_NONE;
    if (user == 0 || user == geteuid()) return GRANT_OWNER;
    if (group && account_is_in_group(user, group)) return GRANT_GROUP;
    if (group)
        refuse(reason, "only root, the daemon's own user and the group %s need no key", group);
    else
        refuse(reason, "only root and the daemon's own user need no key");
    return GRANT_NONE;
}

bool auth_check_access(Exchange *exchange, Error *error) {
    Error reason = {0};
    AuthGrant grant = exchange->has_key ? GRANT_API_KEY : authorise_account(exchange, &reason);
    http_connection_of(exchange->response.connection)->grant = grant;
    if (grant != GRANT_NONE) return true;
    exchange->response.code = "invalid_api_key";
    return deny(&exchange->response, MHD_HTTP_UNAUTHORIZED, error, "%s%s%s; `latent invite api` makes one", reason.text,
                reason.kind ? "; " : "",
                exchange_header(exchange, "Authorization") ? "that API key is unknown or was revoked"
                                                           : "give an API key, as `Authorization: Bearer KEY`");
}

// Only digests are compared, so the comparison's timing reveals nothing about a key.
static void read_key(Exchange *exchange) {
    static const char scheme[] = "Bearer ";
    const char *header = exchange_header(exchange, "Authorization");
    const char *token = header && strncasecmp(header, scheme, strlen(scheme)) == 0 ? header + strlen(scheme) : "";
    token += strspn(token, " ");
    Digest digest = digest_of(token, strcspn(token, " \t"));
    const char *name = access_api_key(exchange->http->requests->access, &digest);
    exchange->has_key = name != NULL;
    if (name) exchange->peer.key = digest;
    exchange->submitter = name ? must_format("http:%s", name) : must_copy("http");
}

bool auth_check(Exchange *exchange, Error *error) {
    exchange->response.status = check_source(exchange, error);
    if (exchange->response.status != 0) return false;
    read_key(exchange);
    if (!exchange->route->is_public) return auth_check_access(exchange, error);
    http_connection_of(exchange->response.connection)->grant = GRANT_PUBLIC;
    return true;
}

bool auth_is_revoked(const Exchange *exchange) {
    AuthGrant grant = http_connection_of(exchange->response.connection)->grant;
    if (grant == GRANT_NONE) return false; // it is being refused already
    if (check_source(exchange, &(Error){0}) != 0) return true;
    if (exchange->has_key) return !access_api_key(exchange->http->requests->access, &exchange->peer.key);
    if (grant == GRANT_PUBLIC) return false;
    return http_settings_need_key(exchange->http->settings) || (grant == GRANT_GROUP && !admitted_group(exchange));
}
