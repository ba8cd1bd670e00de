#include "proto/environment.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/file.h"

char *sibling_program(const char *name, Error *error) {
    OWNED_TEXT char *self = realpath("/proc/self/exe", NULL);
    if (!self) {
        fault(error, "cannot find %s: /proc/self/exe: %s", name, strerror(errno));
        return NULL;
    }
    OWNED_TEXT char *folder = folder_of(self);
    return must_format("%s/%s", folder, name);
}

const char *environment_setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static char *user_folder(const char *given, const char *own_variable, const char *xdg_variable, const char *under_home,
                         const char *leaf) {
    if (!given) given = environment_setting(own_variable);
    if (given) return must_copy(given);
    if (environment_setting(xdg_variable)) return must_format("%s/%s", environment_setting(xdg_variable), leaf);
    return environment_setting("HOME") ? must_format("%s/%s/%s", environment_setting("HOME"), under_home, leaf) : NULL;
}

char *state_folder(const char *given) {
    return user_folder(given, "LATENT_STATE", "XDG_STATE_HOME", ".local/state", "latentd");
}

char *models_folder(const char *given) {
    return user_folder(given, "LATENT_MODELS", "XDG_DATA_HOME", ".local/share", "latentd/models");
}

char *state_socket_address(int folder_descriptor) {
    return must_format("ipc:///proc/self/fd/%d/" STATE_SOCKET_FILE, folder_descriptor);
}

bool read_thread_count(const char *given, int *count, Error *error) {
    const char *text = given ? given : environment_setting("LATENT_THREADS");
    if (!text) return true;
    char *end;
    long value = strtol(text, &end, 10);
    if (*end || value < 1 || value > MAX_CORES)
        return refuse(error, "%s must be a whole number from 1 to %d, not \"%.60s\"",
                      given ? "--threads" : "LATENT_THREADS", MAX_CORES, text);
    *count = (int)value;
    return true;
}

bool reserve_standard_descriptors(Error *error) {
    for (int descriptor = 0; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0 && open("/dev/null", O_RDWR) != descriptor)
            return fault(error, "cannot open /dev/null: %s", strerror(errno));
    return true;
}
