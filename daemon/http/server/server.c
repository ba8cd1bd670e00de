// Runs libmicrohttpd on the libuv loop. A connection is suspended while its exchange has nothing to send.
#include "daemon/http/server/server.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/http/server/auth.h"
#include "daemon/http/server/cors.h"
#include "proto/util/file.h"

enum { TICK_MS = 250, IDLE_SECONDS = 60, MAX_PEM_BYTES = 1 << 20 };

static void abort_if_revoked(Exchange *exchange) {
    if (exchange->response.is_aborted || !auth_is_revoked(exchange)) return;
    stream_abort(&exchange->response);
    http_connection_shut_down(http_connection_of(exchange->response.connection));
}

static void take_step(Exchange *exchange) {
    Error error = {0};
    abort_if_revoked(exchange);
    exchange->is_woken = false;
    exchange->awaits_models = exchange->awaits_models && exchange->http->catalogue.pending > 0;
    if (exchange_is_active(exchange) && !exchange->awaits_models) exchange->step(exchange, &error);
    if (error.kind != ERROR_NONE) exchange_fail(exchange, &error);
}

static void on_deadline(uv_timer_t *timer) {
    http_run_soon(timer->data);
}

static void on_idle(uv_idle_t *handle) {
    Http *http = handle->data;
    uv_idle_stop(handle);
    Exchange *exchange;
    TAILQ_FOREACH (exchange, &http->exchanges, in_list)
        if (exchange->is_woken) take_step(exchange);
    if (MHD_run(http->server) != MHD_YES) log_line("cannot serve HTTP connections");
    MHD_UNSIGNED_LONG_LONG milliseconds;
    if (MHD_get_timeout(http->server, &milliseconds) != MHD_YES)
        uv_timer_stop(&http->deadline);
    else if (milliseconds == 0)
        http_run_soon(http);
    else
        uv_timer_start(&http->deadline, on_deadline, milliseconds, 0);
}

static void on_sockets(uv_poll_t *handle, int status, int events) {
    (void)status, (void)events;
    http_run_soon(handle->data);
}

// libmicrohttpd does not watch a suspended connection.
static bool has_hung_up(const Exchange *exchange) {
    int descriptor =
        MHD_get_connection_info(exchange->response.connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    return exchange->response.is_suspended && poll(&(struct pollfd){descriptor, POLLRDHUP, 0}, 1, 0) > 0;
}

static void wake_all(void *context) {
    Exchange *exchange;
    TAILQ_FOREACH (exchange, &((Http *)context)->exchanges, in_list) exchange_wake(exchange);
}

static void on_tick(uv_timer_t *timer) {
    Http *http = timer->data;
    Exchange *exchange;
    TAILQ_FOREACH (exchange, &http->exchanges, in_list)
        if (has_hung_up(exchange)) stream_abort(&exchange->response);
    wake_all(http);
    if (TAILQ_EMPTY(&http->exchanges)) uv_timer_stop(timer);
}

// Anyone may request a public route, so those requests neither count towards the limit nor are refused by it.
static bool check_room(Exchange *exchange, Error *error) {
    int limit = exchange->http->settings->connections;
    return exchange->route->is_public || exchange->http->connections.busy_count < limit ||
           deny(&exchange->response, MHD_HTTP_TOO_MANY_REQUESTS, error,
                "the daemon is busy on its limit of %d connections; try again, or raise `connections` under [http]",
                limit);
}

// An early refusal is sent without reading the body.
static void begin_exchange(Exchange *exchange, const char *method, const char *path) {
    Error error = {0};
    Http *http = exchange->http;
    if (!uv_is_active((uv_handle_t *)&http->ticker)) uv_timer_start(&http->ticker, on_tick, TICK_MS, TICK_MS);
    if (cors_begin(exchange, method)) return;
    if (router_match(exchange, method, path, &error) && auth_check(exchange, &error) && check_room(exchange, &error) &&
        body_begin(&exchange->body, exchange->route->body, &error))
        return;
    exchange_fail(exchange, &error);
    if (exchange->response.status == MHD_HTTP_TOO_MANY_REQUESTS)
        response_header(&exchange->response, "Connection", "close");
}

static void finish_reading(Exchange *exchange) {
    exchange->is_read = true;
    Error error = exchange->body.deferred_error;
    if (!body_finish(&exchange->body, &error) || !check_room(exchange, &error)) {
        exchange_fail(exchange, &error);
        return;
    }
    http_connection_set_busy(http_connection_of(exchange->response.connection), !exchange->route->is_public);
    exchange->step = exchange->route->step;
    exchange->awaits_models = exchange->route->refresh_models != NULL;
    if (exchange->awaits_models) exchange->route->refresh_models(exchange);
    take_step(exchange);
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *data, size_t *size,
                                  void **user_data) {
    (void)version;
    Exchange *exchange = *user_data;
    if (exchange && exchange->response.is_aborted) return MHD_NO;
    if (!exchange || !exchange->is_read) http_connection_set_busy(http_connection_of(connection), false);
    if (!exchange) {
        exchange = exchange_new(context, connection);
        *user_data = exchange;
        begin_exchange(exchange, method, path);
    } else if (*size > 0) {
        bool may_go_on = body_append(&exchange->body, data, *size);
        *size = 0;
        return may_go_on ? MHD_YES : MHD_NO;
    } else if (!exchange->is_read) {
        finish_reading(exchange);
    }
    if (exchange->response.is_aborted) return MHD_NO;
    Response *response = &exchange->response;
    if (response->handle) {
        enum MHD_Result result = MHD_queue_response(connection, (unsigned)response->status, response->handle);
        MHD_destroy_response(response->handle);
        response->handle = NULL;
        return result;
    }
    response->is_suspended = exchange->is_read;
    if (response->is_suspended) MHD_suspend_connection(connection);
    return MHD_YES;
}

static void on_completed(void *context, struct MHD_Connection *connection, void **user_data,
                         enum MHD_RequestTerminationCode how) {
    (void)context;
    Exchange *exchange = *user_data;
    if (!exchange) return;
    http_connection_of(connection)->grant = GRANT_NONE;
    http_connection_set_busy(http_connection_of(connection), false);
    exchange->step = NULL;
    if (how == MHD_REQUEST_TERMINATED_COMPLETED_OK && exchange->response.status == MHD_HTTP_OK)
        exchange_collect(exchange);
    exchange_free(exchange);
}

static void on_connection(void *context, struct MHD_Connection *connection, void **user_data,
                          enum MHD_ConnectionNotificationCode what) {
    Http *http = context;
    if (what == MHD_CONNECTION_NOTIFY_STARTED)
        *user_data = http_connection_new(&http->connections, connection, http->settings->connections);
    else
        http_connection_free(*user_data);
}

// Returns the listening socket's descriptor, or -1.
static int open_socket(const Endpoint *endpoint, int *port, Error *error) {
    bool is_ipv6 = *endpoint->host == '[';
    OWNED_TEXT char *host =
        is_ipv6 ? must_format("%.*s", (int)strlen(endpoint->host) - 2, endpoint->host + 1) : must_copy(endpoint->host);
    OWNED_TEXT char *service = must_format("%d", endpoint->port);
    struct addrinfo wanted = {AI_PASSIVE, is_ipv6 ? AF_INET6 : AF_INET, .ai_socktype = SOCK_STREAM}, *found;
    int status = getaddrinfo(*host == '*' ? NULL : host, service, &wanted, &found);
    if (status != 0) {
        refuse(error, "cannot serve HTTP on %s: %s", endpoint->host, gai_strerror(status));
        return -1;
    }
    int descriptor = socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_in6 bound = {0}; // an IPv4 address has its port at the same offset
    if (descriptor < 0 || setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &(int){true}, sizeof(int)) != 0 ||
        bind(descriptor, found->ai_addr, found->ai_addrlen) != 0 || listen(descriptor, SOMAXCONN) != 0 ||
        getsockname(descriptor, (struct sockaddr *)&bound, &(socklen_t){sizeof bound}) != 0) {
        fault(error, "cannot serve HTTP on %s:%d: %s", endpoint->host, endpoint->port, strerror(errno));
        if (descriptor >= 0) close(descriptor);
        descriptor = -1;
    }
    *port = ntohs(bound.sin6_port);
    freeaddrinfo(found);
    return descriptor;
}

static bool start_server(Http *http, Error *error) {
    const HttpSettings *settings = http->settings;
    if (settings->certificate) {
        http->certificate = file_read(settings->certificate, MAX_PEM_BYTES, &(size_t){0}, error);
        http->private_key = file_read(settings->private_key, MAX_PEM_BYTES, &(size_t){0}, error);
    }
    int descriptor = error->kind ? -1 : open_socket(&settings->listen, &http->requests->access->http_port, error);
    if (descriptor < 0) return false;
    struct MHD_OptionItem tls[] = {{MHD_OPTION_HTTPS_MEM_CERT, 0, http->certificate},
                                   {MHD_OPTION_HTTPS_MEM_KEY, 0, http->private_key},
                                   {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
                                   {MHD_OPTION_END, 0, NULL}};
    http->server = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | (http->certificate ? MHD_USE_TLS : 0), 0, NULL, NULL, on_request,
        http, MHD_OPTION_LISTEN_SOCKET, descriptor, MHD_OPTION_NOTIFY_COMPLETED, on_completed, http,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, http, MHD_OPTION_CONNECTION_LIMIT,
        (unsigned)(MAX_HTTP_CONNECTIONS + 2 * SPARE_CONNECTIONS), MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS,
        MHD_OPTION_ARRAY, http->certificate ? tls : &tls[3], MHD_OPTION_END);
    if (!http->server && http->certificate)
        refuse(error,
               "cannot use %s and %s for TLS; they must be a certificate and its key, in PEM and with no password",
               settings->certificate, settings->private_key);
    return http->server || fault(error, "cannot start the HTTP server: %s", strerror(errno));
}

Http *http_open(Requests *requests, const Route *routes, uv_loop_t *loop, Error *error) {
    Http *http = must_alloc(sizeof *http);
    *http = (Http){{exchange_deliver}, requests, &requests->config->http, routes, .loop = loop, .run = on_idle};
    TAILQ_INIT(&http->connections.idle);
    TAILQ_INIT(&http->exchanges);
    catalogue_init(&http->catalogue, requests->inspector, requests->config, wake_all, http);
    converters_init(&http->converters, loop, requests->inspector);
    if (!start_server(http, error)) {
        http_release(&http);
        return NULL;
    }
    uv_timer_init(loop, &http->deadline);
    uv_timer_init(loop, &http->ticker);
    uv_idle_init(loop, &http->idle);
    http->deadline.data = http->ticker.data = http->idle.data = http;
    return http;
}

bool http_serve(Http *http, Error *error) {
    int status =
        uv_poll_init(http->loop, &http->sockets, MHD_get_daemon_info(http->server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    http->sockets.data = status == 0 ? http : NULL;
    if (status == 0) status = uv_poll_start(&http->sockets, UV_READABLE, on_sockets);
    if (status != 0) return fault(error, "cannot watch the HTTP socket: %s", uv_strerror(status));
    log_event("serving http%s://%s:%d%s", http->certificate ? "s" : "", http->settings->listen.host,
              http->requests->access->http_port,
              http_settings_need_key(http->settings) ? " to those with a key from `latent invite api`" : "");
    return true;
}

static void fail_all(Http *http) {
    Error error = {0};
    fault(&error, "the daemon is stopping; ask again when it is back");
    Exchange *exchange;
    TAILQ_FOREACH (exchange, &http->exchanges, in_list) {
        if (!exchange_is_active(exchange)) continue;
        exchange->response.status = MHD_HTTP_SERVICE_UNAVAILABLE;
        exchange_fail(exchange, &error);
    }
}

// libmicrohttpd may not be stopped while a connection is suspended, and its last run may bring new requests.
void http_stop(Http *http) {
    fail_all(http);
    if (http->sockets.data && MHD_run(http->server) != MHD_YES) log_line("cannot serve HTTP connections");
    fail_all(http);
    if (http->sockets.data) uv_poll_stop(&http->sockets);
    MHD_stop_daemon(http->server);
    http->server = NULL;
    uv_idle_stop(&http->idle);
    uv_timer_stop(&http->deadline);
    uv_timer_stop(&http->ticker);
}

void http_release(Http **http) {
    if (!*http) return;
    catalogue_release(&(*http)->catalogue);
    converters_release(&(*http)->converters);
    cJSON_Delete((*http)->event_cache.events);
    free((*http)->certificate);
    free((*http)->private_key);
    free(*http);
    *http = NULL;
}
