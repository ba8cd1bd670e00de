#include "proto/settings/http_settings.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "proto/job/field.h"
#include "proto/job/job.h"
#include "proto/util/file.h"
#include "proto/util/text.h"
#include "proto/util/units.h"

HttpSettings http_settings_new(void) {
    return (HttpSettings){.connections = 1000,
                          .hosts = cJSON_CreateArray(),
                          .cors_origins = cJSON_CreateArray(),
                          .body_size = 100e6,
                          .queued_jobs = 1000,
                          .defaults = cJSON_CreateObject(),
                          .aliases = cJSON_CreateObject()};
}

void http_settings_release(HttpSettings *settings) {
    free(settings->certificate);
    free(settings->private_key);
    cJSON_Delete(settings->hosts);
    cJSON_Delete(settings->cors_origins);
    cJSON_Delete(settings->defaults);
    cJSON_Delete(settings->aliases);
}

bool http_settings_has_section(const char *section) {
    return name_matches(section, "http") || name_matches(section, "defaults") || name_matches(section, "aliases");
}

bool http_settings_set_listen(HttpSettings *settings, const char *name, const char *value, Error *error) {
    settings->listen = (Endpoint){"127.0.0.1", DEFAULT_HTTP_PORT};
    return endpoint_parse(value, name, &settings->listen, error);
}

static bool set_switch(bool *kept, const char *name, const char *value, Error *error) {
    *kept = name_matches(value, "yes") || name_matches(value, "true");
    return *kept || name_matches(value, "no") || name_matches(value, "false") ||
           refuse(error, "%s must be yes or no, not \"%.60s\"", name, value);
}

static bool set_path(char **kept, const char *name, const char *value, const char *folder, Error *error) {
    *kept = path_from(folder, value);
    return (*value && file_exists(*kept)) || refuse(error, "%s: there is no file \"%s\"", name, *kept);
}

static bool set_hosts(cJSON *hosts, const char *value, Error *error) {
    OWNED_TEXT char *list = must_copy(value);
    for (char *rest = list, *host; (host = strtok_r(rest, ",; \t", &rest));) {
        if (!is_plain_name(host))
            return refuse(error, "hosts must be names such as studio.example, with no scheme or port, not \"%.60s\"",
                          host);
        cJSON_AddItemToArray(hosts, cJSON_CreateString(host));
    }
    return true;
}

// A browser sends an origin with no trailing slash, and without the scheme's usual port.
static bool add_origin(cJSON *origins, char *origin, Error *error) {
    char *end = origin + strlen(origin), *authority = strstr(origin, "://");
    if (authority && end[-1] == '/') *--end = '\0';
    const char *usual_port = strncasecmp(origin, "https:", 6) == 0 ? ":443" : ":80";
    char *port = strrchr(origin, ':');
    if (port && strcmp(port, usual_port) == 0) *port = '\0';
    bool is_origin = authority && authority > origin && strlen(authority) > 3 && !strpbrk(authority + 3, "/*?#@");
    if (!is_origin && strcmp(origin, "*") != 0)
        return refuse(
            error, "cors_origins must be * or origins such as https://chat.example:8443, with no path, not \"%.60s\"",
            origin);
    return cJSON_AddItemToArray(origins, cJSON_CreateString(origin));
}

static bool set_origins(cJSON *origins, const char *value, Error *error) {
    OWNED_TEXT char *list = must_copy(value);
    for (char *rest = list, *origin; (origin = strtok_r(rest, ",; \t", &rest));)
        if (!add_origin(origins, origin, error)) return false;
    return true;
}

static bool set_default(HttpSettings *settings, const char *task, const char *model, Error *error) {
    static const char *const tasks[] = {"imagine",     "edit",   "ask",    "interleave", "speak",
                                        "reconstruct", "encode", "decode", "score"};
    for (int i = 0; i < COUNT_OF(tasks); i++)
        if (name_matches(task, tasks[i])) return cJSON_AddStringToObject(settings->defaults, tasks[i], model);
    return refuse(error,
                  "there is no task \"%.60s\"; there are imagine, edit, ask, interleave, speak, reconstruct, "
                  "encode, decode and score",
                  task);
}

bool http_settings_set(HttpSettings *settings, const char *section, const char *name, const char *value,
                       const char *folder, Error *error) {
    if (!name_matches(section, "http") && (!*value || *value == '/'))
        return refuse(error, "%s needs the name of an installed model", name);
    if (name_matches(section, "defaults")) return set_default(settings, name, value, error);
    if (name_matches(section, "aliases")) return cJSON_AddStringToObject(settings->aliases, name, value);
    if (name_matches(name, "listen")) return http_settings_set_listen(settings, name, value, error);
    if (name_matches(name, "certificate")) return set_path(&settings->certificate, name, value, folder, error);
    if (name_matches(name, "private_key")) return set_path(&settings->private_key, name, value, folder, error);
    if (name_matches(name, "trusted")) return set_switch(&settings->is_trusted, name, value, error);
    if (name_matches(name, "needs_key")) return set_switch(&settings->needs_key, name, value, error);
    if (name_matches(name, "hosts")) return set_hosts(settings->hosts, value, error);
    if (name_matches(name, "cors_origins")) return set_origins(settings->cors_origins, value, error);
    if (name_matches(name, "connections"))
        return parse_whole(value, name, 1, MAX_HTTP_CONNECTIONS, &settings->connections, error);
    if (name_matches(name, "queued_jobs"))
        return parse_whole(value, name, 1, MAX_BATCH_JOBS, &settings->queued_jobs, error);
    if (name_matches(name, "body_size"))
        return parse_bytes(value, name, &settings->body_size, error) &&
               (settings->body_size <= MAX_INPUT_BYTES ||
                refuse(error, "body_size can be %d MiB at most", MAX_INPUT_BYTES >> 20));
    return refuse(error,
                  "there is no setting \"%.60s\" under [http]; there are listen, certificate, private_key, trusted, "
                  "needs_key, hosts, cors_origins, body_size, connections and queued_jobs",
                  name);
}

static bool is_loopback(const char *host) {
    struct in_addr address;
    return strcasecmp(host, "localhost") == 0 || strcmp(host, "[::1]") == 0 ||
           (inet_pton(AF_INET, host, &address) == 1 && ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
}

bool http_settings_check(const HttpSettings *settings, Error *error) {
    if (!settings->certificate != !settings->private_key)
        return refuse(error, "TLS needs both certificate and private_key under [http]");
    const char *host = settings->listen.host;
    return !*host || is_loopback(host) || settings->certificate || settings->is_trusted ||
           refuse(
               error,
               "HTTP on %s would send keys and prompts in clear; under [http] in the config file set certificate and "
               "private_key, or `trusted = yes` if a TLS proxy or a private bridge is in front",
               host);
}

// Whether a socket bound to `host` would accept all that one bound to `other` does.
static bool covers(const char *host, const char *other) {
    bool is_every_ipv4 = strcmp(host, "*") == 0 || strcmp(host, "0.0.0.0") == 0;
    return strcasecmp(host, other) == 0 || strcmp(host, "[::]") == 0 || (is_every_ipv4 && *other != '[');
}

static HttpReach reach_until_restart(const HttpSettings *fresh, const HttpSettings *running) {
    if (!*fresh->listen.host) return REACH_NOBODY;
    bool lacks_tls = !running->certificate && (fresh->certificate || !fresh->is_trusted);
    return is_loopback(running->listen.host) || (covers(fresh->listen.host, running->listen.host) && !lacks_tls)
               ? REACH_AS_BOUND
               : REACH_LOOPBACK;
}

static void keep_path(char **fresh, const char *running, const char *name, char **postponed) {
    if (strcmp(*fresh ? *fresh : "", running ? running : "") != 0) text_list_add(postponed, name);
    free(*fresh);
    *fresh = running ? must_copy(running) : NULL;
}

void http_settings_keep_startup(HttpSettings *fresh, const HttpSettings *running, char **postponed) {
    fresh->reach = reach_until_restart(fresh, running);
    fresh->needs_key = http_settings_need_key(fresh);
    if (!endpoint_equal(&fresh->listen, &running->listen)) text_list_add(postponed, "[http] listen");
    fresh->listen = running->listen;
    keep_path(&fresh->certificate, running->certificate, "certificate", postponed);
    keep_path(&fresh->private_key, running->private_key, "private_key", postponed);
}

bool http_settings_need_key(const HttpSettings *settings) {
    return settings->needs_key || settings->is_trusted || settings->hosts->child ||
           json_lists(settings->cors_origins, "*") || !is_loopback(settings->listen.host);
}
