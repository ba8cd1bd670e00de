#include "proto/settings/environment.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/util/file.h"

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

bool set_worker_environment(Error *error) {
    return setenv("OPENBLAS_NUM_THREADS", "1", true) == 0 ||
           fault(error, "cannot set the environment: %s", strerror(errno));
}

char *user_path(const char *xdg_variable, const char *under_home, const char *leaf) {
    if (environment_setting(xdg_variable)) return must_format("%s/%s", environment_setting(xdg_variable), leaf);
    return environment_setting("HOME") ? must_format("%s/%s/%s", environment_setting("HOME"), under_home, leaf) : NULL;
}

char *state_folder(const char *given) {
    if (!given) given = environment_setting("LATENT_STATE");
    return given ? must_copy(given) : user_path("XDG_STATE_HOME", ".local/state", "latentd");
}

const char *service_folder(void) {
    return environment_setting("LATENT_SERVICE") ? environment_setting("LATENT_SERVICE") : "/var/lib/latentd";
}

char *config_file(const char *given) {
    if (!given) given = environment_setting("LATENT_CONFIG");
    return given ? must_copy(given) : user_path("XDG_CONFIG_HOME", ".config", "latentd/latentd.conf");
}

char *default_models_folder(void) {
    return user_path("XDG_DATA_HOME", ".local/share", "latentd/models");
}

char *state_socket_address(int folder_descriptor) {
    return must_format("ipc:///proc/self/fd/%d/" STATE_SOCKET_FILE, folder_descriptor);
}

const char *temporary_folder(void) {
    return environment_setting("TMPDIR") ? environment_setting("TMPDIR") : P_tmpdir;
}

char *temporary_folder_make(Error *error) {
    OWNED_TEXT char *parent = realpath(temporary_folder(), NULL);
    char *folder = parent ? path_from(parent, "latent-XXXXXX") : NULL;
    if (folder && mkdtemp(folder)) return folder;
    fault(error, "cannot make a folder in %s: %s; point TMPDIR elsewhere", temporary_folder(), strerror(errno));
    free(folder);
    return NULL;
}

bool reserve_standard_descriptors(Error *error) {
    for (int descriptor = 0; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0 && open("/dev/null", O_RDWR) != descriptor)
            return fault(error, "cannot open /dev/null: %s", strerror(errno));
    return true;
}
