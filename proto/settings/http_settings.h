// The settings of `latentd --http`: the config file's sections [http], [defaults] and [aliases].
#pragma once

#include "proto/util/json.h"
#include "proto/wire/keys.h"

enum { DEFAULT_HTTP_PORT = 7448, MAX_HTTP_CONNECTIONS = 10000 };

// Which clients the listening socket still serves after a reload that asks to close it, move it or add TLS, all of
// which need a restart.
typedef enum { REACH_AS_BOUND, REACH_LOOPBACK, REACH_NOBODY } HttpReach;

typedef struct {
    // A reload cannot change these three.
    Endpoint listen;                 // an empty host means no HTTP
    char *certificate, *private_key; // paths, or NULL

    HttpReach reach;
    bool is_trusted, needs_key;
    cJSON *hosts;
    cJSON *cors_origins; // whose pages may call the daemon; "*" is any
    double body_size;
    int connections, queued_jobs;
    cJSON *defaults, *aliases; // model names, keyed by task and by alias
} HttpSettings;

HttpSettings http_settings_new(void);
void http_settings_release(HttpSettings *settings);

bool http_settings_has_section(const char *section);
// Applies one line of the config file. Relative paths are resolved against `folder`.
bool http_settings_set(HttpSettings *settings, const char *section, const char *name, const char *value,
                       const char *folder, Error *error);
bool http_settings_set_listen(HttpSettings *settings, const char *name, const char *value, Error *error);
bool http_settings_check(const HttpSettings *settings, Error *error);

// For a reload: copies the settings that need a restart from `running` into `fresh`, and adds the names of those that
// had changed to `postponed`. The combined settings admit no client that `fresh` alone would refuse.
void http_settings_keep_startup(HttpSettings *fresh, const HttpSettings *running, char **postponed);

// Whether even the daemon's own user needs an API key. That is so if a request could come from another machine or from
// any web site, or if `needs_key` is set.
bool http_settings_need_key(const HttpSettings *settings);
