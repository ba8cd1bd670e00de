#include "daemon/scheduler/estimate/estimate.h"

#include <math.h>
#include <stdlib.h>

#include "proto/job/precision.h"

#define QUICK_PRESET "fast"
#define LONG_JOB_SECONDS 600.0
#define WORTHWHILE_SHARE 0.8 // of the time, that a preset must get below to be named

// Clients fill in the defaults, so a field that has its default is taken to be one that the user left alone.
static JobGroup with_quick_preset(const cJSON *task, const cJSON *job, const char *precision, bool is_precision_free) {
    const cJSON *fields = json_get(task, "fields");
    const cJSON *preset = json_get(json_get(json_get(fields, "preset"), "presets"), QUICK_PRESET);
    const cJSON *values = json_get(preset, "fields"), *value;
    OWNED_JSON cJSON *changed = cJSON_Duplicate(job, true);
    cJSON_ArrayForEach (value, values)
        if (cJSON_Compare(json_get(job, value->string), json_get(json_get(fields, value->string), "default"), true))
            json_set_copy(changed, value->string, value);
    JobGroup group = {task, is_precision_free ? json_text(preset, "precision", precision) : precision, .jobs = 1};
    return preset && work_of_job(&group.work, task, changed, group.precision) ? group : (JobGroup){0};
}

static JobGroup *group_of(Estimate *estimate, const cJSON *task, const char *precision) {
    for (JobGroup *group = estimate->groups; group && group < estimate->groups + estimate->count; group++)
        if (group->task == task && group->precision == precision) return group;
    estimate->groups = must_resize(estimate->groups, (size_t)++estimate->count, sizeof(JobGroup));
    estimate->groups[estimate->count - 1] = (JobGroup){task, .precision = precision};
    return &estimate->groups[estimate->count - 1];
}

void estimate_add(Estimate *estimate, const cJSON *task, const cJSON *job, const char *precision,
                  bool is_precision_free, int samples) {
    Work work;
    precision = precision_name(precision_named(precision)); // a text that outlives the row
    estimate->is_incomplete = estimate->is_incomplete || !work_of_job(&work, task, job, precision);
    if (estimate->is_incomplete) return;
    if (estimate->count == 0) {
        estimate->first = (JobGroup){task, precision, work, 1};
        estimate->quicker = with_quick_preset(task, job, precision, is_precision_free);
    }
    JobGroup *group = group_of(estimate, task, precision);
    group->work.flops += samples * work.flops;
    group->work.float_flops += samples * work.float_flops;
    group->work.bytes += samples * work.bytes;
    group->jobs += samples;
}

void estimate_release(Estimate *estimate) {
    free(estimate->groups);
    *estimate = (Estimate){0};
}

typedef struct {
    const char *kernels;
    const Cluster *cluster;
    Speeds *speeds;
    int node_count;   // that would take the jobs
    bool is_measured; // every speed so far
} Fleet;

// The set with which the node would run the jobs, or NULL if it would run none.
static const char *kernels_on(const Fleet *fleet, const Node *node) {
    if (TAILQ_EMPTY(&node->workers) || node_is_draining(node)) return NULL;
    if (!fleet->kernels) return cJSON_GetStringValue(cJSON_GetArrayItem(node->kernel_sets, 0));
    return json_lists(node->kernel_sets, fleet->kernels) ? fleet->kernels : NULL;
}

// The machines share the jobs by their speeds. With fewer jobs than machines, any of them may be the ones that work.
static double group_seconds(Fleet *fleet, JobGroup group) {
    double busy = fmin(group.jobs, fleet->node_count), rate = 0;
    const Node *node;
    TAILQ_FOREACH (node, &fleet->cluster->nodes, in_list) {
        JobKind kind = {group.task, group.precision, kernels_on(fleet, node)};
        if (!kind.kernels) continue;
        double room = node->jobs_at_once > 0 ? node->jobs_at_once : json_number(group.task, "at_once", 1);
        double each = group.jobs / busy, at_once = each / ceil(each / room);
        rate += 1 / speeds_seconds(fleet->speeds, kind, group.work, node, at_once);
        fleet->is_measured &= speeds_are_measured(fleet->speeds, kind);
    }
    return fleet->node_count / (rate * busy);
}

// The preset's own precision may be unmeasured, so its gain is taken from the first guess for both.
static void add_preset(cJSON *description, const Estimate *estimate, Fleet fleet, double seconds) {
    if (seconds <= LONG_JOB_SECONDS || !estimate->quicker.task) return;
    Speeds guesses = {cJSON_CreateObject()};
    fleet.speeds = &guesses;
    double share = group_seconds(&fleet, estimate->quicker) / group_seconds(&fleet, estimate->first);
    speeds_release(&guesses);
    if (!(share < WORTHWHILE_SHARE)) return;
    json_set_text(description, "preset", QUICK_PRESET);
    json_set_number(description, "preset_seconds", share * seconds);
}

cJSON *estimate_describe(const Estimate *estimate, const char *kernels, const Cluster *cluster, Speeds *speeds) {
    Fleet fleet = {kernels, cluster, speeds, .is_measured = true};
    const Node *node;
    TAILQ_FOREACH (node, &cluster->nodes, in_list) fleet.node_count += kernels_on(&fleet, node) != NULL;
    if (estimate->is_incomplete || estimate->count == 0 || fleet.node_count == 0) return NULL;
    double seconds = 0, jobs = 0, job_seconds = group_seconds(&fleet, estimate->first);
    for (int i = 0; i < estimate->count; i++) {
        seconds += group_seconds(&fleet, estimate->groups[i]);
        jobs += estimate->groups[i].jobs;
    }
    if (!isfinite(seconds + job_seconds)) return NULL;
    cJSON *description = cJSON_CreateObject();
    json_set_number(description, "jobs", jobs);
    json_set_number(description, "seconds", seconds);
    json_set_number(description, "job_seconds", job_seconds);
    cJSON_AddBoolToObject(description, "is_measured", fleet.is_measured);
    add_preset(description, estimate, fleet, job_seconds);
    return description;
}
