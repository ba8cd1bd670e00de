#include "workers/runtime/loaded.h"

#include <malloc.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/job/device.h"
#include "proto/settings/sources.h"
#include "workers/describe/identity.h"
#include "workers/describe/inventory.h"
#include "workers/formats/weights/fp8.h"
#include "workers/kernels/gpu_self_check.h"

enum { MAX_IDLE_MODELS = 4 };

static void unload(Loaded *loaded) {
    instance_close(&loaded->instance);
    adapter_cache_close(&loaded->adapters);
    ops_close(&loaded->ops);
    model_close(&loaded->model);
    cJSON_Delete(loaded->sources);
    cJSON_Delete(loaded->files);
    free(loaded->key);
    free(loaded);
}

int loaded_evict(LoadedList *list, double seconds) {
    int count = 0;
    for (Loaded *loaded = TAILQ_FIRST(list), *next; loaded; loaded = next) {
        next = TAILQ_NEXT(loaded, in_list);
        if (loaded->users > 0 || now_seconds() - loaded->idle_since < seconds) continue;
        TAILQ_REMOVE(list, loaded, in_list);
        unload(loaded);
        count++;
    }
    if (count > 0) malloc_trim(0);
    return count;
}

double loaded_idle_since(const LoadedList *list) {
    double since = INFINITY;
    const Loaded *loaded;
    TAILQ_FOREACH (loaded, list, in_list)
        if (loaded->users == 0) since = fmin(since, loaded->idle_since);
    return since;
}

// NULL if none was acquired before that time.
static Loaded *latest_before(const LoadedList *list, double time) {
    Loaded *loaded, *latest = NULL;
    TAILQ_FOREACH (loaded, list, in_list)
        if (loaded->acquired_at < time && (!latest || loaded->acquired_at > latest->acquired_at)) latest = loaded;
    return latest;
}

void loaded_trim_caches(LoadedList *list, size_t bytes) {
    for (Loaded *loaded = latest_before(list, INFINITY); loaded; loaded = latest_before(list, loaded->acquired_at)) {
        size_t kept = prefix_cache_trim(&loaded->instance.engine.prefixes, bytes);
        bytes = kept < bytes ? bytes - kept : 0;
    }
}

static bool bind_component(Loaded *loaded, const Component *component, Weights *weights, Error *error) {
    instance_bind(&loaded->instance, component, weights, loaded->model);
    *error = weights->error;
    return error->kind == ERROR_NONE && ops_finish(loaded->ops, error);
}

static void announce_conversion(void *attempt) {
    attempt_enter(attempt, "converting");
}

typedef struct {
    Attempt *attempt;
    OpsHost host;
    bool is_announced;
} Hashing;

static bool follow_hashing(void *context, size_t done, size_t total) {
    (void)done, (void)total;
    Hashing *hashing = context;
    if (!hashing->is_announced) attempt_enter(hashing->attempt, "hashing");
    hashing->is_announced = true;
    return !hashing->host.should_stop || !hashing->host.should_stop(hashing->host.context);
}

static bool report_other(const char *what, const Model *model, Error *error) {
    return fault(error,
                 "%s holds %s than when the job was accepted; put those back and retry it, or submit it again to use "
                 "these",
                 model->files->path, what);
}

// The release that accepted such a job did not look for unread tensors either.
static bool check_sampled(const Model *model, const char *accepted, Error *error) {
    OWNED_TEXT char *fingerprint = weight_files_sampled_fingerprint(model->files);
    if (strcmp(fingerprint, accepted) != 0) return report_other("other weights", model, error);
    OWNED_JSON cJSON *description = cJSON_CreateObject();
    inventory_describe(description, model, error);
    return error->kind == ERROR_NONE;
}

// Files on a disk that are as they were when the job was accepted need no hashing.
static bool check_identity(const Model *model, Attempt *attempt, OpsHost host) {
    const cJSON *request = attempt->request->header;
    const char *accepted = json_text(request, "fingerprint", ""), *setup = json_text(request, "setup", NULL);
    Error *error = &attempt->error;
    if (fingerprint_is_sampled(accepted)) return check_sampled(model, accepted, error);
    OWNED_TEXT char *revision = weight_files_any_in_memory(model->files) ? NULL : revision_of(model->files);
    if (revision && json_text_is(request, "revision", revision)) return true;
    OWNED_JSON cJSON *identity = cJSON_CreateObject();
    if (!model_identify(model, (HashWatcher){follow_hashing, &(Hashing){attempt, host, false}}, identity, error))
        return false;
    if (!json_text_is(identity, "fingerprint", accepted)) return report_other("other weights", model, error);
    return !setup || json_text_is(identity, "setup", setup) ||
           report_other("other configs or tokenizer files", model, error);
}

// NULL if the model's family has no such task, or the task does not need the role.
static const Component *find_component(const Model *model, const Attempt *attempt, Role role) {
    const Task *task = family_task(model->family, json_text(json_get(attempt->request->header, "job"), "task", ""));
    const TaskPart *part = task ? task_part(task, role) : NULL;
    return part ? part->component : NULL;
}

static Precision job_precision(const Attempt *attempt) {
    return precision_named(json_text(attempt->request->header, "precision", "bf16"));
}

static Precision component_precision(const Component *component, const Attempt *attempt) {
    const cJSON *job = json_get(attempt->request->header, "job");
    const char *own = component->precision_field ? json_text(job, component->precision_field, NULL) : NULL;
    return own ? precision_named(own) : job_precision(attempt);
}

static size_t bytes_beyond(Precision counted, Conversion conversion, const Weights *weights) {
    Conversion other = conversion;
    other.precision = counted;
    size_t bytes = 0, counted_bytes = 0;
    for (int i = 0; i < weights->files->index.count; i++) {
        if (!weights->read[i]) continue;
        bytes += conversion_bytes(conversion, weights, i);
        counted_bytes += conversion_bytes(other, weights, i);
    }
    return bytes > counted_bytes ? bytes - counted_bytes : 0;
}

// The first binding shows which tensors are the role's, and the second takes their converted copies.
static void bind_converted(Loaded *loaded, const Component *component, const char *revision, Attempt *attempt,
                           OpsHost host) {
    const cJSON *request = attempt->request->header;
    const char *kernels = json_text(request, "kernels", "");
    WeightFiles *files = loaded->model->files;
    Conversion conversion = {loaded->precision, loaded->model->family->quantisable, component->is_memory_bound,
                             .skips_rescaling = fingerprint_is_sampled(json_text(request, "fingerprint", ""))};
    ConversionOptions options = {revision, strcmp(kernels, GPU_KERNELS) == 0 ? ops_kernel_set(0) : kernels, host,
                                 announce_conversion, attempt};
    adapter_cache_open(&loaded->adapters, loaded->model, loaded->ops, loaded->precision, options.kernel_set);
    Weights *weights = &loaded->adapters.weights;
    if (bind_component(loaded, component, weights, &attempt->error)) {
        loaded->added_bytes = bytes_beyond(job_precision(attempt), conversion, weights);
        if (conversion_apply(conversion, files, weights, options, &attempt->error))
            bind_component(loaded, component, weights, &attempt->error);
    }
    if (component->is_memory_bound) weight_files_prefer_huge_pages(files, weights->bound);
}

static bool load(Loaded *loaded, Role role, Attempt *attempt, OpsHost host) {
    const cJSON *request = attempt->request->header;
    Error *error = &attempt->error;
    const char *folder = json_text(request, "model", "");
    loaded->sources = cJSON_CreateObject();
    loaded->model = model_open_with_sources(folder, loaded->sources, error);
    if (!loaded->model) return false;
    if (loaded->model->files->listing) return refuse(error, "%s is only a listing of tensors", folder);
    loaded->files = sources_files(loaded->sources);
    if (!check_identity(loaded->model, attempt, host)) return false;
    OWNED_TEXT char *revision = revision_of(loaded->model->files);
    const Component *component = find_component(loaded->model, attempt, role);
    if (!component) return fault(error, "%s has no %s role", folder, ROLES[role]);
    loaded->precision = component_precision(component, attempt);
    if (loaded->precision == PRECISION_COUNT || job_precision(attempt) == PRECISION_COUNT)
        return fault(error, "this worker is too old for the job's precision; upgrade it");
    loaded->ops = ops_open(json_text(request, "kernels", ""), loaded->precision, host, error);
    if (!loaded->ops || (ops_is_on_gpu(loaded->ops) && !gpu_self_check(error))) return false;
    ops_prefer_gemv(loaded->ops, component->prefers_gemv);
    loaded->is_memory_bound = component->is_memory_bound;
    if (!fp8_widen(loaded->model->files, revision, host.should_stop, host.context, error)) return false;
    bind_converted(loaded, component, revision, attempt, host);
    if (error->kind != ERROR_NONE || !instance_load(&loaded->instance, loaded->model, error)) return false;
    error->retryable = !check_sources(loaded->model->files, error);
    return error->kind == ERROR_NONE;
}

static bool check_unchanged(const Loaded *loaded, Error *error) {
    if (!loaded->changed) return true;
    *error = (Error){0};
    fault(error, "%s changed while the job ran; retry it once the file is as it was, and has been left alone",
          loaded->changed);
    error->retryable = true;
    return false;
}

bool loaded_check(Loaded *loaded, Error *error) {
    if (!loaded->changed) loaded->changed = weight_files_find_changed(loaded->model->files);
    return check_unchanged(loaded, error);
}

bool loaded_verify(Loaded *loaded, Error *error) {
    if (!loaded->changed)
        loaded->changed = weight_files_verify(loaded->model->files, loaded->host.should_stop, loaded->host.context);
    return check_unchanged(loaded, error);
}

static bool is_current(Loaded *loaded) {
    return loaded_verify(loaded, &(Error){0}) && !sources_find_changed(loaded->files);
}

// A copy whose files have changed is unloaded, unless attempts still use it. If none is found, `*idle` counts the rest.
static Loaded *find_current(LoadedList *list, const char *key, const Attempt *attempt, Role role, int *idle) {
    for (Loaded *loaded = TAILQ_FIRST(list), *next; loaded; loaded = next) {
        next = TAILQ_NEXT(loaded, in_list);
        const Component *component =
            strcmp(loaded->key, key) == 0 ? find_component(loaded->model, attempt, role) : NULL;
        bool is_wanted = component && component == loaded->instance.component &&
                         loaded->precision == component_precision(component, attempt);
        if (is_wanted && is_current(loaded)) return loaded;
        if (is_wanted && loaded->users == 0) {
            TAILQ_REMOVE(list, loaded, in_list);
            unload(loaded);
        } else {
            *idle += loaded->users == 0;
        }
    }
    return NULL;
}

Loaded *loaded_acquire(LoadedList *list, Role role, Attempt *attempt, OpsHost host) {
    const cJSON *request = attempt->request->header;
    OWNED_TEXT char *key = must_format("%s %s %s %s %s", json_text(request, "model", ""),
                                       json_text(request, "fingerprint", ""), json_text(request, "setup", ""),
                                       json_text(request, "precision", ""), json_text(request, "kernels", ""));
    int idle = 0;
    Loaded *loaded = find_current(list, key, attempt, role, &idle);
    if (!loaded) {
        if (idle >= MAX_IDLE_MODELS) loaded_evict(list, now_seconds() - loaded_idle_since(list));
        loaded = must_alloc(sizeof *loaded);
        loaded->key = must_copy(key);
        loaded->host = host;
        if (!load(loaded, role, attempt, host)) {
            unload(loaded);
            return NULL;
        }
        TAILQ_INSERT_TAIL(list, loaded, in_list);
    }
    loaded->acquired_at = now_seconds();
    loaded->users++;
    attempt->memory += loaded->added_bytes;
    return loaded;
}

const Adapter *loaded_acquire_adapter(Loaded *loaded, Attempt *attempt, OpsHost host) {
    return adapter_cache_acquire(&loaded->adapters, attempt, host,
                                 (HashWatcher){follow_hashing, &(Hashing){attempt, host, false}});
}

void loaded_release(Loaded *loaded) {
    loaded->idle_since = now_seconds();
    if (--loaded->users == 0) ops_trim(loaded->ops);
}
