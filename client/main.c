#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "client/commands.h"
#include "proto/environment.h"

static const struct {
    const char *name;
    bool (*run)(const Arguments *arguments, Error *error);
} COMMANDS[] = {
    {"run", command_run},         {"imagine", command_run},     {"ask", command_run},
    {"reconstruct", command_run}, {"inspect", command_inspect},
};

static bool run_command(int argc, char **argv, bool wants_help, Error *error) {
    for (int i = 0; i < COUNT_OF(COMMANDS); i++) {
        if (strcmp(argv[0], COMMANDS[i].name) != 0) continue;
        Arguments arguments;
        bool done = arguments_parse(&arguments, argc, argv, error) &&
                    (wants_help || arguments.help ? print_command_help : COMMANDS[i].run)(&arguments, error);
        arguments_release(&arguments);
        return done;
    }
    return refuse(error, "unknown command \"%.60s\"; latent --help lists them", argv[0]);
}

static void dispatch(int argc, char **argv, Error *error) {
    const char *first = argc > 1 ? argv[1] : "";
    bool wants_help = strcmp(first, "help") == 0 || strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0;
    if (argc == 1)
        refuse(error, "no command was given; latent --help lists them");
    else if (strcmp(first, "--version") == 0)
        puts("latent " LATENT_VERSION);
    else if (wants_help && argc == 2)
        print_overview();
    else
        run_command(argc - 1 - wants_help, argv + 1 + wants_help, wants_help, error);
}

int main(int argc, char **argv) {
    Error error = {0};
    if (reserve_standard_descriptors(&error)) dispatch(argc, argv, &error);
    if (fflush(stdout) != 0 || ferror(stdout)) fault(&error, "cannot write to standard output: %s", strerror(errno));
    if (error.kind != ERROR_NONE) log_line("%s", error.text);
    return (int)error.kind;
}
