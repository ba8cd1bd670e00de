// The `latent` command: finds the subcommand, parses its arguments and runs it. The exit status is the ErrorKind.
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "client/commands/commands.h"
#include "client/commands/model_operand.h"
#include "proto/settings/environment.h"
#include "proto/wire/keys.h"

// `argv` starts after the command's name.
static void run_command(const char *name, int argc, char **argv, Error *error) {
    const Command *command = command_named(name);
    if (!command) {
        command_refuse_unknown(name, error);
        return;
    }
    Arguments arguments;
    if (arguments_parse(&arguments, command, argc, argv, error)) {
        char *typed_server = (char *)arguments.options[OPTION_SERVER];
        OWNED_TEXT char *server = typed_server ? must_copy(typed_server) : NULL;
        arguments.options[OPTION_SERVER] = server;
        if (typed_server) invitation_conceal(typed_server);
        if (arguments.options[OPTION_HELP])
            print_command_help(&arguments, error);
        else if (strcmp(name, "run") != 0 || model_operand_take(&arguments, error))
            arguments.command->run(&arguments, error);
    }
    arguments_release(&arguments);
}

static void dispatch(int argc, char **argv, Error *error) {
    const char *first = argc > 1 ? argv[1] : "";
    bool wants_help = strcmp(first, "help") == 0 || strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0;
    if (argc == 1)
        refuse(error, "no command was given; latent --help lists them");
    else if (strcmp(first, "--version") == 0)
        puts("latent " LATENT_VERSION);
    else if (strcmp(first, "--manual") == 0)
        print_manual(error);
    else if (strcmp(first, "--complete") == 0)
        print_completions(argc - 2, argv + 2);
    else if (wants_help && argc == 2)
        print_overview();
    else if (wants_help)
        run_command(argv[2], 1, (char *[]){"--help", NULL}, error);
    else
        run_command(argv[1], argc - 2, argv + 2, error);
}

int main(int argc, char **argv) {
    Error error = {0};
    if (reserve_standard_descriptors(&error)) dispatch(argc, argv, &error);
    if (fflush(stdout) != 0 || ferror(stdout)) fault(&error, "cannot write to standard output: %s", strerror(errno));
    if (error.kind != ERROR_NONE) log_line("%s", error.text);
    return (int)error.kind;
}
