#include "proto/settings/config.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <ini.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include "proto/job/field.h"
#include "proto/settings/environment.h"
#include "proto/settings/machine.h"
#include "proto/util/encoding.h"
#include "proto/util/file.h"
#include "proto/util/text.h"
#include "proto/util/units.h"

enum { MAX_CONFIG_FILE_BYTES = 1 << 20, MAX_JOBS_AT_ONCE = 256 };

typedef struct {
    Config *config;
    cJSON *seen;
    char *unread;                       // NULL after the last line
    int line;                           // the number of the current line
    const char *long_name, *long_value; // set if the current line does not fit inih's buffer
    Error error;
} ConfigParser;

static bool set_models(Config *config, const char *value, Error *error) {
    const char *home = environment_setting("HOME");
    OWNED_TEXT char *base = folder_of(config->path);
    free(config->models);
    config->models =
        home && text_starts_with(value, "~/") ? must_format("%s%s", home, value + 1) : path_from(base, value);
    return (*value && folder_exists(config->models)) || refuse(error, "models: \"%s\" is not a folder", value);
}

static bool set_threads(Config *config, const char *name, const char *value, Error *error) {
    if (!parse_whole(value, name, 1, MAX_CORES, &config->threads, error)) return false;
    config->memory_bound_threads = config->threads;
    return true;
}

static bool set_roles(Config *config, const char *value, Error *error) {
    for (int i = 0; i < ROLE_COUNT; i++) config->is_role_disabled[i] = !name_matches(value, "all");
    if (name_matches(value, "all") || name_matches(value, "none")) return true;
    OWNED_TEXT char *list = must_copy(value);
    char *rest, *word = strtok_r(list, ",; \t", &rest);
    if (!word) return refuse(error, "roles must be all, none, or a list such as head,vae");
    for (; word; word = strtok_r(NULL, ",; \t", &rest)) {
        int role = role_named(word, error);
        if (role < 0) return false;
        config->is_role_disabled[role] = false;
    }
    return true;
}

// Parses a default device, ROLE=DEVICE pairs, or both. Roles with no device get `auto`.
static bool set_devices(Config *config, const char *name, const char *value, Error *error) {
    OWNED_TEXT char *list = must_copy(value);
    bool is_named[ROLE_COUNT + 1] = {false}; // the last entry is the default
    int devices[ROLE_COUNT + 1] = {[ROLE_COUNT] = DEVICE_CPU};
    char *rest, *word = strtok_r(list, ",; \t", &rest);
    if (!word) return device_parse(value, name, devices, error);
    for (; word; word = strtok_r(NULL, ",; \t", &rest)) {
        char *device = strchr(word + 1, '=');
        if (device) *device++ = '\0';
        int role = device ? role_named(word, error) : ROLE_COUNT;
        if (role < 0) error_prefix(error, name);
        if (role < 0 || !device_parse(device ? device : word, name, &devices[role], error)) return false;
        if (is_named[role])
            return refuse(error, "%s gives a role two devices; write each as ROLE=DEVICE, as in text=%s:0,head=%s:1",
                          name, GPU_PLATFORM.name, GPU_PLATFORM.name);
        is_named[role] = true;
    }
    for (int i = 0; i < ROLE_COUNT; i++) config->devices[i] = devices[is_named[i] ? i : ROLE_COUNT];
    return true;
}

bool config_has_gpu(const Config *config) {
    for (int i = 0; i < ROLE_COUNT; i++)
        if (config->devices[i] != DEVICE_CPU) return true;
    return false;
}

static bool set_ports(Network *network, const char *name, const char *value, Error *error) {
    const char *dash = strchr(value, '-');
    if (!dash) return refuse(error, "%s must be a range such as 7450-7469, with a port for each worker", name);
    OWNED_TEXT char *first = must_format("%.*s", (int)(dash - value), value);
    return parse_whole(first, name, 1, UINT16_MAX, &network->first_port, error) &&
           parse_whole(dash + 1, name, network->first_port, UINT16_MAX, &network->last_port, error);
}

static bool set_name(char *kept, const char *name, const char *value, Error *error) {
    snprintf(kept, MAX_NODE_NAME_BYTES + 1, "%s", value);
    return (is_plain_name(value) && strlen(value) <= MAX_NODE_NAME_BYTES) ||
           refuse(error, "%s must be up to %d letters, digits and . _ -, not \"%.60s\"", name, MAX_NODE_NAME_BYTES,
                  value);
}

// Cluster schedulers such as Slurm give an IPv6 address without brackets.
static bool set_advertised(Network *network, const char *name, const char *value, Error *error) {
    OWNED_TEXT char *text = must_format(inet_pton(AF_INET6, value, &(struct in6_addr){0}) == 1 ? "[%s]" : "%s", value);
    return endpoint_parse(text, name, &network->advertise, error) &&
           (*network->advertise.host || refuse(error, "%s needs a host", name));
}

static bool set_network(Config *config, const char *name, const char *value, Error *error) {
    Network *network = &config->network;
    const char *bare = name + strspn(name, "-");
    if (name_matches(bare, "listen")) {
        network->listen = (Endpoint){"*", DEFAULT_PORT};
        return endpoint_parse(value, name, &network->listen, error);
    }
    if (name_matches(bare, "advertise")) return set_advertised(network, name, value, error);
    if (name_matches(bare, "roles")) return set_roles(config, value, error);
    if (name_matches(bare, "parcel_ports")) return set_ports(network, name, value, error);
    if (name_matches(bare, "name")) return set_name(network->name, name, value, error);
    if (name_matches(bare, "group")) return set_name(network->group, name, value, error);
    return refuse(
        error,
        "there is no setting \"%.60s\"; there are models, threads, device, jobs_at_once, memory, gpu_memory, lease, "
        "unload_after, remove_after, keep_size, listen, advertise, roles, parcel_ports, name and group, and "
        "the roles under [workers]",
        name);
}

static bool set_main(Config *config, const char *name, const char *value, Error *error) {
    if (name_matches(name, "models")) return set_models(config, value, error);
    if (name_matches(name, "threads")) return set_threads(config, name, value, error);
    if (name_matches(name, "device")) return set_devices(config, name, value, error);
    if (name_matches(name, "jobs_at_once"))
        return parse_whole(value, name, 1, MAX_JOBS_AT_ONCE, &config->jobs_at_once, error);
    if (name_matches(name, "memory")) return parse_bytes(value, name, &config->memory, error);
    if (name_matches(name, "gpu_memory")) return parse_bytes(value, name, &config->gpu_memory, error);
    if (name_matches(name, "lease"))
        return parse_seconds(value, name, &config->lease, error) &&
               (config->lease >= 1 || refuse(error, "lease must be at least 1 s"));
    if (name_matches(name, "unload_after")) return parse_seconds(value, name, &config->unload_after, error);
    if (name_matches(name, "remove_after")) return parse_retention_seconds(value, name, &config->remove_after, error);
    if (name_matches(name, "keep_size")) return parse_retention_bytes(value, name, &config->keep_size, error);
    return set_network(config, name, value, error);
}

static bool set_replicas(Config *config, const char *name, const char *value, Error *error) {
    int role = role_named(name, error);
    return role >= 0 && parse_whole(value, name, 1, MAX_REPLICAS, &config->replicas[role], error);
}

static char *trimmed(char *text) {
    while (isspace((unsigned char)*text)) text++;
    for (char *end = text + strlen(text); end > text && isspace((unsigned char)end[-1]);) *--end = '\0';
    return text;
}

static char *without_comment(char *line) {
    char *end = line;
    while (*end && !(strchr("#;", *end) && (end == line || isspace((unsigned char)end[-1])))) end++;
    *end = '\0';
    return trimmed(line);
}

// Feeds inih one line at a time, normalised so that every build of it parses the line alike. Only Debian's build takes
// options at run time. By default inih joins an indented line to the one before, keeps a # that follows a value,
// continues after an error, and has room for 200 bytes.
static char *next_line(char *buffer, int size, void *context) {
    ConfigParser *parser = context;
    if (!parser->unread || parser->error.kind) return NULL;
    char *line = without_comment(strsep(&parser->unread, "\n"));
    parser->line++;
    parser->long_name = parser->long_value = NULL;
    if (snprintf(buffer, (size_t)size, "%s\n", line) < size) return buffer;

    // Of a longer line, inih gets only the start and the delimiter, which is enough to classify the line.
    char *delimiter = line + strcspn(line, *line == '[' ? "]" : "=:");
    snprintf(buffer, (size_t)size, "%.*s%.1s\n", min_int((int)(delimiter - line), size - 3), line, delimiter);
    if (*delimiter) {
        *delimiter = '\0';
        parser->long_name = trimmed(line);
        parser->long_value = trimmed(delimiter + 1);
    }
    return buffer;
}

static int on_setting(void *context, const char *section, const char *name, const char *given) {
    ConfigParser *parser = context;
    if (parser->long_name) {
        name = parser->long_name;
        given = parser->long_value;
    }
    Error *error = &parser->error;
    OWNED_TEXT char *place = must_format("[%s] %s", section, name), *folder = folder_of(parser->config->path);
    if (cJSON_GetObjectItem(parser->seen, place)) return refuse(error, "%s is set twice; keep one", name);
    cJSON_AddTrueToObject(parser->seen, place);
    int length = (int)strlen(given);
    bool is_quoted = length >= 2 && strchr("\"'", *given) && given[length - 1] == *given;
    OWNED_TEXT char *value = is_quoted ? must_format("%.*s", length - 2, given + 1) : must_copy(given);
    if (name_matches(section, "workers")) return set_replicas(parser->config, name, value, error);
    if (http_settings_has_section(section))
        return http_settings_set(&parser->config->http, section, name, value, folder, error);
    if (*section)
        return refuse(error, "there is no section [%.60s]; there are [workers], [http], [defaults] and [aliases]",
                      section);
    return set_main(parser->config, name, value, error);
}

static bool read_file(Config *config, Error *error) {
    OWNED_TEXT char *text = encoding_read_text(config->path, MAX_CONFIG_FILE_BYTES, error);
    if (!text) return false;
    OWNED_JSON cJSON *seen = cJSON_CreateObject();
    ConfigParser parser = {.config = config, .seen = seen, .unread = text};
    int line = ini_parse_stream(next_line, &parser, on_setting, &parser);
    // inih reports the first bad line, which may come before the setting that we refused.
    bool is_refused = parser.error.kind && line == parser.line;
    return line == 0 || refuse(error, "%s, line %d: %s", config->path, line,
                               is_refused ? parser.error.text : "write NAME = VALUE, or # before a comment");
}

static int count_workers(const Config *config) {
    int count = 0;
    for (int i = 0; i < ROLE_COUNT; i++) count += config->replicas[i];
    return count;
}

bool config_check_ports(const Config *config, Error *error) {
    const Network *network = &config->network;
    return !network->first_port || network->last_port - network->first_port + 1 >= count_workers(config) ||
           refuse(error, "parcel_ports has fewer ports than the %d workers; widen it", count_workers(config));
}

static bool check_network(const Config *config, bool joins, Error *error) {
    const Network *network = &config->network;
    for (int i = 0; i < ROLE_COUNT; i++)
        if (config->replicas[i] == 0 && !joins && !config_listens(config))
            return refuse(error, "no machine would play the %s role; give --listen or --join, or leave roles out",
                          ROLES[i]);
    if (!config_check_ports(config, error)) return false;
    if (!joins)
        return config_listens(config) || !(network->first_port || *network->advertise.host) ||
               refuse(error, "advertise and parcel_ports have no use without --listen or --join");
    if (config_listens(config) || *network->group || config_serves_http(config))
        return refuse(error, "a node takes no clients; leave out listen, http and group, or --join");
    if (network->advertise.port) return refuse(error, "a node advertises a host alone; parcel_ports sets its ports");
    return count_workers(config) > 0 || refuse(error, "a node needs at least one role");
}

static bool apply_network_flags(Config *config, ConfigFlags flags, Error *error) {
    if (flags.is_private) {
        config->network = (Network){0};
        config->http.listen = (Endpoint){0};
        return true;
    }
    const char *const given[][2] = {
        {"--listen", flags.listen}, {"--advertise", flags.advertise},       {"--roles", flags.roles},
        {"--name", flags.name},     {"--parcel-ports", flags.parcel_ports}, {"--group", flags.group}};
    for (int i = 0; i < COUNT_OF(given); i++)
        if (given[i][1] && !set_network(config, given[i][0], given[i][1], error)) return false;
    for (int i = 0; i < ROLE_COUNT; i++)
        if (config->is_role_disabled[i]) config->replicas[i] = 0;
    return (!flags.http || http_settings_set_listen(&config->http, "--http", flags.http, error)) &&
           http_settings_check(&config->http, error) && check_network(config, flags.join, error);
}

bool config_load(Config *config, ConfigFlags flags, Error *error) {
    MachineThreads machine = machine_own_threads();
    *config = (Config){
        .models = default_models_folder(),
        .threads = min_int(machine.threads, MAX_CORES),
        .memory_bound_threads = min_int(machine.memory_bound_threads, MAX_CORES),
        .replicas = {1, 1, 1, 1},
        .devices = {DEVICE_CPU, DEVICE_CPU, DEVICE_CPU, DEVICE_CPU},
        .memory = 0.9 * fmin((double)uv_get_total_memory(), machine_memory_limit()),
        .gpu_memory = NAN,
        .http = http_settings_new(),
        .keep_size = 10e9,
        .lease = 20,
        .unload_after = 300,
        .remove_after = 30 * 86400,
    };
    OWNED_TEXT char *path = config_file(flags.file);
    if (path && (flags.file || environment_setting("LATENT_CONFIG") || file_exists(path))) {
        config->path = must_copy(path);
        if (!read_file(config, error)) return false;
    }
    if (!apply_network_flags(config, flags, error)) return false;
    const char *models = flags.models ? flags.models : environment_setting("LATENT_MODELS");
    if (models) {
        free(config->models);
        config->models = must_copy(models);
    }
    if (flags.models && !folder_exists(models)) return refuse(error, "--models: %s is not a folder", models);
    const char *memory = environment_setting("LATENT_MEMORY");
    if (memory && !parse_bytes(memory, "LATENT_MEMORY", &config->memory, error)) return false;
    const char *device = flags.device ? flags.device : environment_setting("LATENT_DEVICE");
    if (device && !set_devices(config, flags.device ? "--device" : "LATENT_DEVICE", device, error)) return false;
    const char *threads = flags.threads ? flags.threads : environment_setting("LATENT_THREADS");
    return !threads || set_threads(config, flags.threads ? "--threads" : "LATENT_THREADS", threads, error);
}

char *config_keep_startup_settings(Config *fresh, const Config *running, ConfigFlags flags) {
    const Network *wanted = &fresh->network, *kept = &running->network;
    char *postponed = NULL;
    if (memcmp(fresh->devices, running->devices, sizeof fresh->devices) != 0) text_list_add(&postponed, "device");
    if (!endpoint_equal(&wanted->listen, &kept->listen)) text_list_add(&postponed, "listen");
    if (!endpoint_equal(&wanted->advertise, &kept->advertise)) text_list_add(&postponed, "advertise");
    if (wanted->first_port != kept->first_port || wanted->last_port != kept->last_port)
        text_list_add(&postponed, "parcel_ports");
    if (strcmp(wanted->name, kept->name) != 0) text_list_add(&postponed, "name");
    if (strcmp(wanted->group, kept->group) != 0) text_list_add(&postponed, "group");
    fresh->is_group_withdrawn = *kept->group && strcmp(wanted->group, kept->group) != 0;
    memcpy(fresh->devices, running->devices, sizeof fresh->devices);
    fresh->network = *kept;
    http_settings_keep_startup(&fresh->http, &running->http, &postponed);

    // The new worker counts may be valid only with the new `listen` or `parcel_ports`, and must then wait for a restart
    // too.
    if (check_network(fresh, flags.join, &(Error){0})) return postponed;
    bool roles_differ = memcmp(fresh->is_role_disabled, running->is_role_disabled, sizeof fresh->is_role_disabled) != 0;
    text_list_add(&postponed, roles_differ ? "roles" : "[workers]");
    memcpy(fresh->is_role_disabled, running->is_role_disabled, sizeof fresh->is_role_disabled);
    memcpy(fresh->replicas, running->replicas, sizeof fresh->replicas);
    return postponed;
}

void config_release(Config *config) {
    free(config->path);
    free(config->models);
    http_settings_release(&config->http);
    *config = (Config){0};
}
