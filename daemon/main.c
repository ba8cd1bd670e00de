#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/daemon.h"
#include "proto/digest.h"
#include "proto/environment.h"

static const char USAGE[] =
    "Usage: latentd [--state DIR] [--config FILE] [--models DIR] [--threads N] [--check]\n"
    "\n"
    "Keeps a queue of jobs on the disk and runs them in worker processes. It stays in the foreground and logs to\n"
    "standard error. SIGTERM or Ctrl-C saves the running jobs and stops it; SIGHUP reloads the config file.\n"
    "\n"
    "  --state DIR      holds the jobs, and is where clients find it\n"
    "                   (default: $LATENT_STATE, or ~/.local/state/latentd)\n"
    "  --config FILE    settings; see man latentd (default: $LATENT_CONFIG, or ~/.config/latentd/latentd.conf)\n"
    "  --models DIR     holds a folder for each model that jobs may call by name\n"
    "                   (default: $LATENT_MODELS, or ~/.local/share/latentd/models)\n"
    "  --threads N      cores that the workers share (default: $LATENT_THREADS, or all)\n"
    "  --check          check the settings, and exit\n"
    "  --private NAME   serve one client, as `latent` does when no daemon runs\n"
    "  --help, --version\n";

typedef struct {
    DaemonOptions options;
    bool check, done;
} Arguments;

static bool parse(Arguments *arguments, int argc, char **argv, Error *error) {
    static const struct option options[] = {{"state", required_argument, NULL, 's'},
                                            {"config", required_argument, NULL, 'c'},
                                            {"models", required_argument, NULL, 'm'},
                                            {"threads", required_argument, NULL, 't'},
                                            {"private", required_argument, NULL, 'p'},
                                            {"check", no_argument, NULL, 'k'},
                                            {"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'v'},
                                            {0}};
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        switch (option) {
        case 's': arguments->options.state_folder = optarg; break;
        case 'c': arguments->options.flags.file = optarg; break;
        case 'm': arguments->options.flags.models = optarg; break;
        case 't': arguments->options.flags.threads = optarg; break;
        case 'p': arguments->options.private_name = optarg; break;
        case 'k': arguments->check = true; break;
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
    return !arguments->options.private_name || is_digest(arguments->options.private_name) ||
           refuse(error, "--private takes a SHA-256 in hexadecimal");
}

static void check(ConfigFlags flags, Error *error) {
    Config config;
    if (config_load(&config, flags, error))
        printf("%s%s\n", config.path ? config.path : "There is no config file, so the defaults hold.",
               config.path ? " is valid." : "");
    config_release(&config);
}

static bool run(DaemonOptions options, Error *error) {
    OWNED_TEXT char *state = state_folder(options.state_folder);
    options.state_folder = state;
    if (!state && !options.private_name) return refuse(error, "there is no home folder; give --state DIR");
    return daemon_run(options, error);
}

int main(int argc, char **argv) {
    Arguments arguments = {0};
    Error error = {0};
    if (reserve_standard_descriptors(&error) && parse(&arguments, argc, argv, &error) && !arguments.done) {
        if (arguments.check)
            check(arguments.options.flags, &error);
        else
            run(arguments.options, &error);
    }
    if (error.kind != ERROR_NONE) log_line("%s", error.text);
    return (int)error.kind;
}
