// latentd's command line. It runs a coordinator or a node, saves a backup, or checks the settings.
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/coordinator.h"
#include "daemon/node/node.h"
#include "daemon/store/backup/backup.h"
#include "proto/settings/environment.h"

static const char USAGE[] =
    "Usage: latentd [--http [HOST:]PORT] [--listen [HOST:]PORT] [OPTION]...\n"
    "       latentd --join URL [--roles LIST] [OPTION]...\n"
    "\n"
    "Keeps a queue of jobs on the disk and runs them in worker processes; or, with --join, lends this machine to\n"
    "another's queue. It stays in the foreground and logs to standard error. SIGTERM or Ctrl-C saves the running jobs\n"
    "and stops it; SIGHUP reloads the config file; SIGUSR1 has a node finish its jobs and leave.\n"
    "\n"
    "  --state DIR      holds the jobs, and is where clients find it\n"
    "                   (default: $LATENT_STATE, or ~/.local/state/latentd);\n"
    "                   on a node, the models that it fetches (default: ~/.cache/latentd)\n"
    "  --config FILE    settings; see man latentd (default: $LATENT_CONFIG, or ~/.config/latentd/latentd.conf)\n"
    "  --models DIR     holds a folder for each model that jobs may call by name\n"
    "                   (default: $LATENT_MODELS, or ~/.local/share/latentd/models)\n"
    "  --threads N      cores that the workers share (default: $LATENT_THREADS, or all)\n"
    "  --device DEVICE  auto, cpu or cuda:N; for each role, a list such as cuda:0,vae=cpu\n"
    "                   (default: $LATENT_DEVICE, or auto, which is the CPU)\n"
    "  --http [HOST:]PORT\n"
    "                   serve a web page, an OpenAI-compatible API and metrics, by default to this machine only\n"
    "  --listen [HOST:]PORT\n"
    "                   admit the nodes and clients that `latent invite` has enrolled; the usual port is 7447\n"
    "  --join URL       be a node: the URL from `latent invite node`, or a file that holds it\n"
    "  --roles LIST     of vision, text, head and vae, those that this machine plays; or all (default) or none\n"
    "  --name NAME      a node's name (default: the machine's)\n"
    "  --advertise HOST where other machines reach this one, if not where it seems to be\n"
    "  --parcel-ports FIRST-LAST\n"
    "                   the ports on which its workers hear other machines' (default: any)\n"
    "  --group NAME     let that group's members be clients\n"
    "  --check          check the settings, and exit\n"
    "  --backup FILE    save the jobs and results as a tar archive, and exit, as `latent backup` does\n"
    "  --private NAME   serve one client, as `latent` does when no daemon runs\n"
    "  --keep-books     with --private, keep the store if it has segments that a later run could use\n"
    "  --help, --version\n";

typedef struct {
    CoordinatorOptions options;
    Invitation invitation;
    const char *backup; // the file to save a backup in
    bool check, done;
} Arguments;

static bool parse(Arguments *arguments, int argc, char **argv, Error *error) {
    static const struct option options[] = {
        {"state", required_argument, NULL, 's'},     {"config", required_argument, NULL, 'c'},
        {"models", required_argument, NULL, 'm'},    {"threads", required_argument, NULL, 't'},
        {"device", required_argument, NULL, 'd'},    {"private", required_argument, NULL, 'p'},
        {"keep-books", no_argument, NULL, 'K'},      {"listen", required_argument, NULL, 'l'},
        {"http", required_argument, NULL, 'H'},      {"join", required_argument, NULL, 'j'},
        {"roles", required_argument, NULL, 'r'},     {"name", required_argument, NULL, 'n'},
        {"advertise", required_argument, NULL, 'a'}, {"parcel-ports", required_argument, NULL, 'P'},
        {"group", required_argument, NULL, 'g'},     {"check", no_argument, NULL, 'k'},
        {"backup", required_argument, NULL, 'b'},    {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},         {0}};
    ConfigFlags *flags = &arguments->options.flags;
    bool has_more_than_backup = false;
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        if (option != 'b' && option != 's') has_more_than_backup = true;
        switch (option) {
        case 's': arguments->options.state_folder = optarg; break;
        case 'c': flags->file = optarg; break;
        case 'm': flags->models = optarg; break;
        case 't': flags->threads = optarg; break;
        case 'd': flags->device = optarg; break;
        case 'p': arguments->options.private_name = optarg; break;
        case 'K': arguments->options.keeps_books = true; break;
        case 'l': flags->listen = optarg; break;
        case 'H': flags->http = optarg; break;
        case 'j': flags->join = optarg; break;
        case 'r': flags->roles = optarg; break;
        case 'n': flags->name = optarg; break;
        case 'a': flags->advertise = optarg; break;
        case 'P': flags->parcel_ports = optarg; break;
        case 'g': flags->group = optarg; break;
        case 'k': arguments->check = true; break;
        case 'b': arguments->backup = optarg; break;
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
    if (arguments->backup && has_more_than_backup)
        return refuse(error, "--backup takes only --state; leave out the rest");
    flags->is_private = arguments->options.private_name != NULL;
    if (arguments->options.keeps_books && !flags->is_private)
        return refuse(error, "--keep-books is for a --private daemon; leave it out");
    if (flags->is_private && (flags->listen || flags->http || flags->join || flags->roles || flags->name ||
                              flags->advertise || flags->parcel_ports || flags->group))
        return refuse(error,
                      "a --private daemon keeps to itself; leave out the options about other machines and users");
    return !flags->is_private || is_digest(arguments->options.private_name) ||
           refuse(error, "--private takes a SHA-256 in hexadecimal");
}

static bool take_invitation(Arguments *arguments, Error *error) {
    char *given = (char *)arguments->options.flags.join;
    if (!invitation_read(&arguments->invitation, given, "--join", error)) return false;
    invitation_conceal(given);
    return true;
}

static void check(ConfigFlags flags, Error *error) {
    Config config;
    if (config_load(&config, flags, error))
        printf("%s%s\n", config.path ? config.path : "There is no config file, so the defaults hold.",
               config.path ? " is valid." : "");
    config_release(&config);
}

static bool run(CoordinatorOptions options, const char *backup, Error *error) {
    OWNED_TEXT char *state = state_folder(options.state_folder);
    options.state_folder = state;
    if (!state && !options.private_name) return refuse(error, "there is no home folder; give --state DIR");
    return backup ? backup_save(state, backup, error) : coordinator_run(options, error);
}

int main(int argc, char **argv) {
    Arguments arguments = {0};
    Error error = {0};
    log_to_journal_if_there();
    const CoordinatorOptions *options = &arguments.options;
    if (reserve_standard_descriptors(&error) && parse(&arguments, argc, argv, &error) && !arguments.done &&
        (!options->flags.join || take_invitation(&arguments, &error))) {
        if (arguments.check)
            check(options->flags, &error);
        else if (options->flags.join)
            node_run(&arguments.invitation, options->state_folder, options->flags, &error);
        else
            run(*options, arguments.backup, &error);
    }
    if (error.kind != ERROR_NONE) log_failure("%s", error.text);
    return (int)error.kind;
}
