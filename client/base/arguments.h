// Parses a command's options and operands. A command that takes a job keeps any flags that it does not know as job
// fields, which are later checked against the model's description.
#pragma once

#include "client/base/options.h"
#include "client/base/string_list.h"
#include "proto/util/json.h"
#include "proto/util/spelling.h"

typedef struct Arguments Arguments;

typedef struct {
    const char *name, *operands, *summary;
    const char *details; // may be NULL
    bool (*run)(const Arguments *arguments, Error *error);
    uint64_t options; // a bit for each OptionId that the command accepts
    int min_operands, max_operands;
    bool takes_job;
    bool is_task;           // the command is `run` with the task of the same name
    const char *other_task; // the one task whose fields it takes, if that has another name
} Command;

// The task that the command stands for, or NULL.
static inline const char *command_task(const Command *command) {
    return command->is_task ? command->name : command->other_task;
}

static inline bool command_takes(const Command *command, int option) {
    return option == OPTION_HELP || (command->options >> option & 1);
}

struct Arguments {
    const Command *command;
    const char **operands;
    int operand_count;
    const char *options[OPTION_TOTAL]; // NULL if the option was not given, and "" for a switch that was
    StringList values[OPTION_TOTAL];   // every value of an option that may be repeated
    cJSON *fields;                     // unknown flags in order, with repeats; each is a string, or null if bare
};

// `argv` starts after the command's name. Release the arguments even after a failure.
bool arguments_parse(Arguments *arguments, const Command *command, int argc, char **argv, Error *error);
void arguments_release(Arguments *arguments);

// Returns the command's option that a word such as --model, --model=x or -m names, or -1.
int option_named(const Command *command, const char *word);

// Refuses `flag` if it is a typo of one of the command's options, and nearer to that than to `nearest`'s name.
bool option_check_typo(const Command *command, const char *flag, Suggestion nearest, Error *error);
