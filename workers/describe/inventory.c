#include "workers/describe/inventory.h"

#include <stdlib.h>
#include <string.h>

#include "workers/describe/dry_run.h"
#include "workers/describe/unread.h"
#include "workers/formats/weights/fp8.h"
#include "workers/layers/binding/adapter_targets.h"

// A bit for each of the family's components that reads a tensor, in the order of family_component.
typedef unsigned Readers;

static bool takes_part(const Task *task, const Component *component) {
    const TaskPart *part = task_part(task, component->role);
    return part && part->component == component;
}

// What a host must hold for a task, or for one of its components. Roles share what they both read.
static cJSON *weigh_task(const Model *model, const Task *task, const Component *only, const Weights *weights,
                         const Readers *readers) {
    Readers taking_part = 0, narrowing = 0;
    const Component *component;
    for (int i = 0; (component = family_component(model->family, i)); i++) {
        if (only ? component == only : takes_part(task, component)) taking_part |= 1U << i;
        if (component->is_memory_bound) narrowing |= 1U << i;
    }
    cJSON *bytes = cJSON_CreateObject();
    for (Precision precision = 0; precision < PRECISION_COUNT; precision++) {
        double sum = 0;
        for (int i = 0; i < model->files->index.count; i++) {
            Readers own = readers[i] & taking_part;
            if (!own || (task->unread && strstr(model->files->index.tensors[i].name, task->unread))) continue;
            Conversion conversion = {precision, model->family->quantisable, .narrows = own & narrowing};
            sum += (double)conversion_bytes(conversion, weights, i);
        }
        json_set_number(bytes, precision_name(precision), sum);
    }
    return bytes;
}

static void weigh_tasks(cJSON *description, const Model *model, const Weights *weights, const Readers *readers) {
    for (const Task *task = model->family->tasks; task < model->family->tasks + model->family->task_count; task++) {
        cJSON *entry = (cJSON *)json_get(json_get(description, "tasks"), task->name);
        if (!entry) continue;
        json_set(entry, "weight_bytes", weigh_task(model, task, NULL, weights, readers));
        cJSON *by_role = cJSON_AddObjectToObject(entry, "role_bytes");
        for (const TaskPart *part = task->parts; part->component; part++)
            json_set(by_role, ROLES[part->component->role], weigh_task(model, task, part->component, weights, readers));
    }
}

static void bind_roles(cJSON *description, const Model *model, Weights *weights) {
    cJSON *roles = cJSON_AddObjectToObject(description, "roles");
    int count = model->files->index.count;
    Readers *readers = must_alloc(sizeof(Readers) * count);
    const Component *component;
    for (int number = 0; (component = family_component(model->family, number)); number++) {
        if (model_lacks(model, component->role)) continue;
        Instance instance = {0};
        weights->bytes = weights->parameters = 0;
        instance_bind(&instance, component, weights, model);
        instance_close(&instance);
        for (int i = 0; i < count; i++) readers[i] |= (Readers)weights->read[i] << number;
        memset(weights->read, 0, sizeof(bool) * count);
        if (json_get(roles, ROLES[component->role])) continue; // a role's later components read a part of its first
        cJSON *role = cJSON_AddObjectToObject(roles, ROLES[component->role]);
        if (!weights_have_shapes(weights)) continue;
        json_set_number(role, "weight_bytes", (double)weights->bytes);
        json_set_number(role, "parameters", (double)weights->parameters);
    }
    if (weights_have_shapes(weights)) weigh_tasks(description, model, weights, readers);
    free(readers);
}

static void describe_totals(cJSON *description, const Weights *weights) {
    const WeightFiles *files = weights->files;
    const cJSON *stated = json_get(files->listing, "metadata");
    if (weights_have_shapes(weights)) {
        json_set_number(description, "parameters", (double)weight_files_parameters(files, ""));
        json_set_number(description, "bytes", (double)weight_files_bytes(files));
    } else {
        json_set_copy(description, "parameters", json_get(stated, "total_parameters"));
        json_set_copy(description, "bytes", json_get(stated, "total_size"));
    }
    if (files->listing) cJSON_AddTrueToObject(description, "listing");
}

// The tensors in use, counted under the first part of their names.
static void describe_base(cJSON *description, const Model *model, const bool *bound) {
    cJSON *base = cJSON_AddObjectToObject(description, "base");
    json_set_text(base, "path", model->base->files->path);
    cJSON *own = cJSON_AddObjectToObject(base, "own"), *borrowed = cJSON_AddObjectToObject(base, "borrowed");
    for (int i = 0; i < model->files->index.count; i++) {
        const StoredTensor *tensor = &model->files->index.tensors[i];
        OWNED_TEXT char *part = must_format("%.*s", (int)strcspn(tensor->name, "."), tensor->name);
        cJSON *counts = tensor->is_inherited ? borrowed : own;
        if (bound[i]) json_set_number(counts, part, json_number(counts, part, 0) + 1);
    }
    cJSON_AddBoolToObject(base, "config", strcmp(model->config_path, model->base->config_path) == 0);
    cJSON_AddBoolToObject(base, "tokenizer", model->tokenizer_folder != model->files->folder);
}

static bool uses_own_tensors(const Weights *weights) {
    const TensorIndex *index = &weights->files->index;
    for (int i = 0; i < index->count; i++)
        if (weights->used[i] && !index->tensors[i].is_inherited) return true;
    return false;
}

// A tensor is often there under another name, which shows how the names differ.
static void report_binding_fault(const Weights *weights, Error *error) {
    const char *missing = cJSON_GetStringValue(weights->missing->child), *text = weights->error.text;
    const char *found = missing && strstr(text, missing) ? unread_nearest_found(weights, missing) : NULL;
    if (found)
        error_set(error, weights->error.kind, "%s, or names it otherwise (the nearest is %.200s)", text, found);
    else
        error_set(error, weights->error.kind, "%s", text);
}

static void add_note(cJSON *description, const char *text) {
    const char *earlier = json_text(description, "note", NULL);
    OWNED_TEXT char *note = earlier ? must_format("%s %s", earlier, text) : must_copy(text);
    json_set_text(description, "note", note);
}

// Every job says which set is in use, until the user has chosen one.
static void describe_sets(cJSON *description, const WeightSets *sets) {
    if (!sets->used->child) return;
    cJSON *entry = cJSON_AddObjectToObject(description, "weight_sets");
    json_set_copy(entry, "used", sets->used);
    json_set_copy(entry, "others", sets->others);
    OWNED_TEXT char *used = json_join(sets->used), *others = json_join(sets->others);
    OWNED_TEXT char *note = must_format("The checkpoint holds several sets of weights: using %.200s, and not %.400s. "
                                        "`latent models add --weights NAME` chooses.",
                                        used, others);
    if (sets->is_defaulted) add_note(description, note);
}

static void note_added_tokens(cJSON *description, const Model *model) {
    const TensorIndex *index = &model->files->index;
    for (int i = 0; i < index->count && model->tokenizer_folder != model->files->folder; i++) {
        const StoredTensor *own = &index->tensors[i];
        if (!strstr(own->name, "embed_tokens.weight")) continue;
        const StoredTensor *original = tensor_index_find(&model->base->files->index, own->name);
        if (original && own->shape.sizes[0] > original->shape.sizes[0])
            add_note(description, "The vocabulary is larger than the base's, whose tokenizer is in use; add the "
                                  "fine-tune's tokenizer files if it has new tokens.");
    }
}

// The first fault is the one reported, so causes come before their effects.
static void report_faults(const Model *model, const Weights *weights, Error *error) {
    const WeightFiles *files = model->files;
    unread_check_names(model, weights, error);
    if (files->listing && weights->missing->child)
        refuse(error, "%s lacks tensor %s; the checkpoint is incomplete", files->path,
               weights->missing->child->valuestring);
    if (!files->listing && weights->error.kind != ERROR_NONE && (!model->base || uses_own_tensors(weights)))
        report_binding_fault(weights, error);
    if (!files->listing) unread_check_places(model, weights, error);
    if (model->adapter.count > 0)
        adapter_targets_check(&model->adapter, weights, error);
    else if (model->base && !uses_own_tensors(weights))
        refuse(error, "none of the tensors in %s is part of a %s model; give the base that it was trained from",
               files->path, model->family->name);
}

void inventory_describe(cJSON *description, const Model *model, Error *error) {
    const TensorIndex *index = &model->files->index;
    Ops *ops = dry_ops_open(error);
    fp8_stand_in(model->files, error);
    Weights weights = weights_begin(model->files, ops);
    describe_totals(description, &weights);
    bind_roles(description, model, &weights);
    for (int i = 0; i < index->count && model->adapter.count > 0; i++)
        weights.bound[i] |= is_adapter_tensor(index->tensors[i].name);
    json_set_copy(description, "missing", weights.missing);
    cJSON *unexpected = cJSON_AddArrayToObject(description, "unexpected");
    for (int i = 0; i < index->count; i++)
        if (!weights.bound[i] && !index->tensors[i].is_inherited)
            cJSON_AddItemToArray(unexpected, cJSON_CreateString(index->tensors[i].name));
    if (model->base) describe_base(description, model, weights.bound);
    if (model->base) note_added_tokens(description, model);
    describe_sets(description, &model->files->sets);
    report_faults(model, &weights, error);
    weights_end(&weights);
    ops_close(&ops);
}
