#include "proto/places.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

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

static const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static char *user_folder(const char *given, const char *own_variable, const char *xdg_variable, const char *under_home,
                         const char *leaf) {
    if (!given) given = setting(own_variable);
    if (given) return must_copy(given);
    if (setting(xdg_variable)) return must_format("%s/%s", setting(xdg_variable), leaf);
    return setting("HOME") ? must_format("%s/%s/%s", setting("HOME"), under_home, leaf) : NULL;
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
