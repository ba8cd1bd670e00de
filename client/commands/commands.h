// The subcommands of `latent`. commands.c lists them with their options.
#pragma once

#include "client/base/arguments.h"

// Ends with an entry whose name is NULL.
extern const Command COMMANDS[];
const Command *command_named(const char *name);

// Says what was probably meant by a name that is no command. Returns false.
bool command_refuse_unknown(const char *name, Error *error);

typedef bool CommandHandler(const Arguments *arguments, Error *error);

CommandHandler command_run; // also serves the commands that are named after a task
CommandHandler command_chat, command_submit, command_get;
CommandHandler command_pull, command_models, command_voices, command_inspect, command_bench;
CommandHandler command_wait, command_watch, command_drain;
CommandHandler command_jobs, command_batches, command_workers, command_top;
CommandHandler command_change, command_scale; // command_change serves cancel, retry, priority and others
CommandHandler command_nodes, command_invite, command_keys, command_revoke;
CommandHandler command_backup;
CommandHandler command_df, command_prune, command_remove;
CommandHandler remove_collected; // for `latent prune results`

void print_overview(void);
CommandHandler print_command_help;

// Prints the manual page latent(1) in roff.
bool print_manual(Error *error);

// Prints the completions of the last of `words`, which is still being typed.
void print_completions(int count, char **words);
