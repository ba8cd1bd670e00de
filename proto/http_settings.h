// The settings of `latentd --http`: the config file's sections [http], [defaults] and [aliases].
#pragma once

#include "proto/json.h"
#include "proto/keys.h"

enum { DEFAULT_HTTP_PORT = 7448 };

typedef struct {
    // Only a start applies these.
    Endpoint listen;                 // a host of "" is none
    char *certificate, *private_key; // paths, or NULL
    int connections;

    bool is_trusted, needs_key;
    cJSON *hosts;
    double body_size;
    int queued_jobs;
    cJSON *defaults, *aliases; // a model's name, by task and by another name
} HttpSettings;

HttpSettings http_settings_new(void);
void http_settings_release(HttpSettings *settings);

bool http_settings_has_section(const char *section);
// Relative paths start at `folder`.
bool http_settings_set(HttpSettings *settings, const char *section, const char *name, const char *value,
                       const char *folder, Error *error);
bool http_settings_set_listen(HttpSettings *settings, const char *name, const char *value, Error *error);
bool http_settings_check(const HttpSettings *settings, Error *error);
bool http_settings_start_alike(const HttpSettings *a, const HttpSettings *b);

// Wherever a request could come from another machine.
bool http_settings_need_key(const HttpSettings *settings);
