#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <uv.h>

#include "daemon/daemon.h"
#include "proto/environment.h"
#include "proto/file.h"

static const char USAGE[] =
    "Usage: latentd [--state DIR] [--models DIR] [--threads N]\n"
    "\n"
    "Runs jobs from `latent` in four worker processes, and keeps their model loaded between jobs.\n"
    "It stays in the foreground and logs to standard error. SIGTERM or Ctrl-C stops it.\n"
    "\n"
    "  --state DIR    where clients find it (default: $LATENT_STATE, or ~/.local/state/latentd)\n"
    "  --models DIR   holds a folder for each model that jobs may call by name\n"
    "                 (default: $LATENT_MODELS, or ~/.local/share/latentd/models)\n"
    "  --threads N    cores that the workers share (default: $LATENT_THREADS, or all)\n"
    "  --private      serve one client, as `latent` does when no daemon runs: print an address,\n"
    "                 keep no files, and stop when standard input closes\n"
    "  --help, --version\n";

typedef struct {
    const char *state, *models, *threads;
    bool is_private, done;
} Arguments;

static bool parse(Arguments *arguments, int argc, char **argv, Error *error) {
    static const struct option options[] = {{"state", required_argument, NULL, 's'},
                                            {"models", required_argument, NULL, 'm'},
                                            {"threads", required_argument, NULL, 't'},
                                            {"private", no_argument, NULL, 'p'},
                                            {"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'v'},
                                            {0}};
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        switch (option) {
        case 's': arguments->state = optarg; break;
        case 'm': arguments->models = optarg; break;
        case 't': arguments->threads = optarg; break;
        case 'p': arguments->is_private = true; break;
        case 'h':
        case 'v':
            fputs(option == 'h' ? USAGE : "latentd " LATENT_VERSION "\n", stdout);
            arguments->done = true;
            return true;
        case ':': return refuse(error, "%s needs a value", argv[optind - 1]);
        default: return refuse(error, "unknown option %s; see latentd --help", argv[optind - 1]);
        }
    }
    if (optind < argc) return refuse(error, "unexpected argument \"%s\"; see latentd --help", argv[optind]);
    if (arguments->is_private && arguments->state) return refuse(error, "--private keeps no state; leave out --state");
    return !arguments->models || folder_exists(arguments->models) ||
           refuse(error, "--models: %s is not a folder", arguments->models);
}

static bool run(const Arguments *arguments, Error *error) {
    int cores = min_int((int)uv_available_parallelism(), MAX_CORES);
    if (!read_thread_count(arguments->threads, &cores, error)) return false;
    OWNED_TEXT char *state = arguments->is_private ? NULL : state_folder(arguments->state);
    OWNED_TEXT char *models = models_folder(arguments->models);
    if (!state && !arguments->is_private) return refuse(error, "there is no home folder; give --state DIR");
    return daemon_run((DaemonOptions){state, models, cores}, error);
}

int main(int argc, char **argv) {
    Arguments arguments = {0};
    Error error = {0};
    if (reserve_standard_descriptors(&error) && parse(&arguments, argc, argv, &error) && !arguments.done)
        run(&arguments, &error);
    if (error.kind != ERROR_NONE) log_line("%s", error.text);
    return (int)error.kind;
}
