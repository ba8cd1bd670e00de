// A task's table of fields. Validation, help and the web form are made from its description, and a job is read into
// structs through it (job.h). docs/protocol.md explains the types, and which members each uses.
#pragma once

#include <stddef.h>

#include "proto/job/types/contents.h"
#include "proto/util/json.h"
#include "workers/formats/input/reader.h"

// Each has the C type that a value is read into, and what that holds if the job has none.
typedef enum {
    FIELD_TEXT,             // const char *; NULL
    FIELD_INTEGER,          // int; 0
    FIELD_LABEL,            // int; 0
    FIELD_NUMBER,           // double; NaN
    FIELD_BOOLEAN,          // bool; false
    FIELD_OPTIONAL_BOOLEAN, // OptionalBoolean
    FIELD_CHOICE,           // an enum in the order of the choices; the first
    FIELD_SEED,             // uint64_t; 0
    FIELD_ASCENDING,        // Numbers; none
    FIELD_INTERVAL,         // Numbers; none
    FIELD_MESSAGES,         // const cJSON *, as chat templates take them; NULL
    FIELD_CONTENTS,         // const cJSON *, a list of {title, start}; NULL
    FIELD_RANGE,            // Range; all
    FIELD_PICTURES,         // InputFiles; none
    FIELD_SOUND,            // InputFiles; none
    FIELD_TENSORS,          // InputFiles; none
    FIELD_ADAPTERS,         // nothing: the daemon resolves them, and the runtime applies them
} FieldType;

typedef struct {
    bool is_given, value;
} OptionalBoolean;

typedef struct {
    double *values;
    int count;
} Numbers;

// Every role knows the files' names and their number, but only the role that reads them has their bytes.
typedef struct {
    InputFile *files;
    int count;
} InputFiles;

// Where a field's value is stored. With no size, no role reads it.
typedef struct {
    size_t offset, size;
    bool is_param; // it is in the task's own struct, and not in Job
} FieldMember;

typedef struct {
    const char *name;
    FieldMember member;
    FieldType type;
    const char *help;
    const char *flag;          // on the command line, if that is not the name
    const char *default_value; // as a user would type it
    const char *off;           // what -1 stands for, if it is accepted
    bool required;
    const char *unless; // a field that will do in place of a required one
    const char *needs;  // a field that must be given with this one
    double min, max;
    int multiple, min_count, max_count;
    const char *const *choices; // ends with NULL; for messages, the roles if not all will do
    const char *role;           // that reads the field's files
    const char *replaces;       // a field that has no effect when this one has a value
    const char *applies_to;     // a field without which this one must keep its default
    // For a field that came with a change of results: a warning for repeating a result whose record lacks it.
    const char *if_unrecorded;
    const char *fast, *balanced; // in those presets: a value, or a share of the default such as "25%"
} Field;

// A field starts with its member, which also names it, and its type:
//
//     FIELD(JOB(cfg, NUMBER), .max = 100, .default_value = "4", .help = "strength of guidance")
//     FIELD(PARAM(FlowParams, shift, NUMBER), ...)
#define FIELD(...) (&(const Field){__VA_ARGS__})
#define MEMBER(Struct, member_name, kind, in_params) \
    .name = #member_name, .type = FIELD_##kind,      \
    .member = {offsetof(Struct, member_name), sizeof(__typeof__(((Struct *)0)->member_name)), in_params}
#define JOB(member_name, kind) MEMBER(Job, member_name, kind, false)
#define PARAM(Struct, member_name, kind) MEMBER(Struct, member_name, kind, true)

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

// Adds the field's entry to the `fields` of a task's description, and returns it.
cJSON *field_describe(cJSON *fields, const Field *field);

// Checks a value against a field's entry, and makes it the default.
bool field_set_default(cJSON *entry, const cJSON *value, Error *error);
