// What a model family provides: its tasks as data, and for each role of a task a component and a function.
// registry.c lists the families.
#pragma once

#include "proto/settings/models.h"
#include "workers/formats/adapters/adapter_file.h"
#include "workers/formats/image/picture.h"
#include "workers/job/checkpoint.h"
#include "workers/job/parcel.h"
#include "workers/job/report.h"
#include "workers/layers/autoencoder.h"
#include "workers/layers/binding/config.h"
#include "workers/layers/binding/conversion.h"

typedef struct Family Family;

enum { MAX_COMPANIONS = 2 };

// A model's files.
typedef struct Model {
    const Family *family;
    WeightFiles *files;                      // with the tensors that it inherits
    struct Model *base;                      // supplies the tensors and files that this model lacks; may be NULL
    WeightFiles *companions[MAX_COMPANIONS]; // other files that its family adds to it
    AdapterFile adapter;                     // the pairs that its own files hold (own_adapter.h); most have none
    cJSON *config;                           // NULL if there is no such file
    cJSON *settings;                         // its latent.json, or empty
    char *config_path, *settings_path;
    const char *tokenizer_folder;
} Model;

// The part of a model that one role loads. `self` is zeroed memory for it.
typedef struct {
    Role role;
    size_t self_size;
    bool is_memory_bound; // it reads every weight for each token, so F32 ones are worth converting
    bool prefers_gemv;    // prefill is a small part of its work
    // Optional: the name of a field with which a job may give it another precision than the rest.
    const char *precision_field;

    // Finds and checks its tensors, and reads none. Faults go to `weights->error`.
    void (*bind)(void *self, Weights *weights, const Model *model);
    // Optional: loads whatever else it needs before its first attempt.
    bool (*load)(void *self, const Model *model, Error *error);
    // Optional: frees what those two made, however far they got. What `weights` allocated is freed anyway.
    void (*release)(void *self);
    // Optional: paints a rough picture of what a checkpoint of the attempt holds.
    bool (*preview)(void *self, const Attempt *attempt, const Message *checkpoint, Picture *picture);
} Component;

// One role's part of a task, as workers/job/attempt.h explains it.
//
// Before any GEMM, convolution or attention the step may be paused, while other attempts of the same component begin,
// end or decode. So keep no pointer into a shared cache across those operations.
typedef void TaskFunction(Attempt *attempt, void *self);

typedef struct {
    const Component *component;
    TaskFunction *function;
    bool reads_prompt; // though it is not the text role's
} TaskPart;

typedef enum { OUTPUT_PICTURE, OUTPUT_TEXT, OUTPUT_SOUND, OUTPUT_TENSORS, OUTPUT_PAGE /* text and pictures */ } Output;

// How many jobs that decode token by token are worth running at once.
enum { TOKEN_JOBS_AT_ONCE = 8 };

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the members are in the order in which tables give them.
typedef struct {
    const char *name, *help;
    Output output;
    const Field *const *fields;     // ends with NULL
    TaskPart parts[ROLE_COUNT + 1]; // ends with a zeroed one
    size_t params_size;             // of the struct that its PARAM fields are read into
    const char *noise_role;         // reads a file of noise, if the task takes one
    int at_once;                    // how many such jobs are worth running at once, if not one for each role
    const char *unread;             // a part of the names of tensors that its components bind and it never reads
    // Optional: adds to `list` the parts of its text that a job would speak one by one.
    bool (*list_segments)(const Job *job, cJSON *list, Error *error);
} Task;

struct Family {
    const char *name;
    const char *config_file; // if that is not config.json
    bool (*recognises)(const WeightFiles *files);
    const Task *tasks;
    int task_count;
    Quantisable quantisable;
    // Optional: why a model that is whole cannot play a role, or NULL if it can.
    const char *(*lacks)(const Model *model, Role role);
    // Optional: fits the description's tasks and fields to this model.
    void (*adapt)(const Model *model, cJSON *description);
    // Optional: gives the description's tasks their work, with common/work.h.
    void (*describe_work)(const Model *model, cJSON *description);
    // Optional: sets the defaults that the model's own files decide, as {task: {field: value}}.
    void (*read_defaults)(const Model *model, cJSON *defaults);
    // Optional: for the tensors of a part that was published on its own, under shorter names.
    PrefixRule *prefix_for;
    // Optional: adds the parts that it keeps in other files, with model_add_companion.
    bool (*find_companions)(Model *model, Error *error);
    // For the tasks of common/image/latents.h: where its VAE is. Faults go to `weights->error`.
    AutoencoderLayout (*vae_layout)(Weights *weights, const Model *model);
};

// For `bind`: the model's config. A missing one is refused.
Config model_config(Weights *weights, const Model *model);

// The same for the file of that name beside it.
Config model_config_beside(Weights *weights, const Model *model, const char *name, ConfigNeed need);

// NULL if the family has no task of that name, or the task does not need the role.
const Task *family_task(const Family *family, const char *name);
const TaskPart *task_part(const Task *task, Role role);

// Each of its tasks' components once, by role and then by task. NULL past the last.
const Component *family_component(const Family *family, int index);
