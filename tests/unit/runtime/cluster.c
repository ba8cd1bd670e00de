#include "tests/unit/runtime/cluster.h"

#include <stdlib.h>
#include <string.h>

#include "proto/job/job.h"
#include "proto/util/file.h"
#include "workers/describe/describe.h"

static int one_thread(void *context) {
    (void)context;
    return 1;
}

static bool should_stop(void *context) {
    Cluster *cluster = context;
    Executor *executor = cluster->roles[cluster->stepping];
    if (cluster->interruption) executor_peek(executor, cluster->interruption);
    return executor_step_is_abandoned(executor);
}

static void yield(void *context) {
    Cluster *cluster = context;
    Executor *executor = cluster->roles[cluster->stepping];
    if (!cluster->runs_answers || !executor_pause(executor)) return;
    if (executor_step(executor)) cluster->answer_steps++;
    executor_resume(executor);
}

static bool is_backed_up(void *context, const Message *about) {
    return ((Cluster *)context)->backed_up == json_int(about->header, "id", 0) + 1;
}

bool have_same_blobs(const Message *a, const Message *b) {
    if (a->blob_count != b->blob_count) return false;
    for (int i = 0; i < a->blob_count; i++)
        if (a->blobs[i].size != b->blobs[i].size || memcmp(a->blobs[i].data, b->blobs[i].data, a->blobs[i].size) != 0)
            return false;
    return true;
}

static Buffer *output_of(JobReport *job, const cJSON *header) {
    if (json_text_is(header, "kind", "text") || json_text_is(header, "kind", "sound")) return &job->stream;
    return json_text_is(header, "kind", "segments") ? &job->segments : &job->files;
}

// A job has no earlier ones here, so it reads only its own segments.
static void answer_read(Cluster *cluster, const cJSON *request) {
    int id = json_int(request, "id", 0);
    const Buffer *segments = &cluster->jobs[id].segments;
    size_t offset = (size_t)json_whole(request, "offset");
    Message *reply = message_about(MESSAGE_RESULT, id, ATTEMPT);
    if (offset < segments->size)
        assert_true(message_add_bytes(reply, "data", segments->bytes + offset, segments->size - offset, &(Error){0}));
    queue_push(&cluster->parcels[cluster->stepping], &reply);
}

static void hear(JobReport *job, Message **message) {
    const cJSON *header = (*message)->header;
    const Blob *data = message_blob(*message, "data");
    switch ((*message)->type) {
    case MESSAGE_FAILED: error_from_json(header, &job->error); break;
    case MESSAGE_FINISHED: job->finished = true; break;
    case MESSAGE_PROBED: job->idle_roles += json_flag(header, "idle") ? 1 : 0; break;
    case MESSAGE_PREVIEW: job->preview = message_move(message); break;
    case MESSAGE_OUTPUT: assert_true(buffer_append(output_of(job, header), data->data, data->size, &job->error)); break;
    case MESSAGE_CHECKPOINT:
        if (!job->checkpoint || !have_same_blobs(job->checkpoint, *message)) job->checkpoints++;
        message_free(&job->checkpoint);
        job->checkpoint = message_move(message);
        job->stream_at_checkpoint = job->stream.size;
        job->segments_at_checkpoint = job->segments.size;
        break;
    default: break;
    }
}

static void route(void *context, const char *address, Message **message) {
    Cluster *cluster = context;
    if (!address) {
        if ((*message)->type == MESSAGE_READ) answer_read(cluster, (*message)->header);
        hear(&cluster->jobs[json_int((*message)->header, "id", 0)], message);
        return;
    }
    for (int i = 0; i < (*message)->blob_count; i++)
        if (cluster->blobs_sent++ == cluster->spoiled_blob && cluster->spoil) cluster->spoil(&(*message)->blobs[i]);
    queue_push(&cluster->parcels[role_named(address, &(Error){0})], message);
}

Cluster *cluster_new(void) {
    Cluster *cluster = must_alloc(sizeof *cluster);
    Error error = {0};
    assert_non_null(getenv("LATENT_TEST_MODEL"));
    cluster->description = model_describe(getenv("LATENT_TEST_MODEL"), &error);
    assert_string_equal(error.text, "");
    for (int role = 0; role < ROLE_COUNT; role++) {
        ExecutorHost host = {{cluster, one_thread, should_stop, yield}, route, is_backed_up, is_backed_up};
        cluster->roles[role] = executor_new(role, host);
        TAILQ_INIT(&cluster->parcels[role]);
    }
    return cluster;
}

static void report_clear(JobReport *job) {
    buffer_clear(&job->stream);
    buffer_clear(&job->segments);
    buffer_clear(&job->files);
    message_free(&job->checkpoint);
    message_free(&job->preview);
    *job = (JobReport){0};
}

void cluster_free(Cluster **cluster) {
    for (int role = 0; role < ROLE_COUNT; role++) {
        executor_free((*cluster)->roles[role]);
        queue_clear(&(*cluster)->parcels[role]);
    }
    for (int id = 0; id < MAX_JOBS; id++) report_clear(&(*cluster)->jobs[id]);
    cJSON_Delete((*cluster)->description);
    free(*cluster);
}

Message *message_about(MessageType type, int id, int attempt) {
    Message *message = message_new(type);
    message_set_number(message, "id", id);
    message_set_number(message, "attempt", attempt);
    return message;
}

void cluster_tell(Cluster *cluster, Role role, Message *message) {
    executor_handle(cluster->roles[role], &message);
    message_free(&message);
}

static void add_files(Message *prepare, const cJSON *task, const cJSON *job, Role role) {
    const cJSON *fields = json_get(task, "fields"), *field, *path;
    cJSON_ArrayForEach (field, fields) {
        const cJSON *paths = json_text_is(field, "role", ROLES[role]) ? json_get(job, field->string) : NULL;
        int index = 0;
        cJSON_ArrayForEach (path, paths) {
            Error error = {0};
            size_t size;
            OWNED_TEXT char *bytes = file_read(path->valuestring, MAX_INPUT_BYTES, &size, &error);
            OWNED_TEXT char *name = input_blob_name(field->string, index++);
            assert_true(bytes && message_add_bytes(prepare, name, bytes, size, &error));
        }
    }
}

void cluster_submit(Cluster *cluster, int id, const char *job_text) {
    Error error = {0};
    OWNED_JSON cJSON *given = cJSON_Parse(job_text);
    OWNED_JSON cJSON *job = job_resolve(cluster->description, given, &error);
    assert_string_equal(error.text, "");
    if (!json_get(job, "seed")) json_set_number(job, "seed", id);
    const cJSON *task = job_find_task(cluster->description, json_text(job, "task", NULL), &error);
    for (int role = 0; role < ROLE_COUNT; role++) {
        if (!json_lists(json_get(task, "roles"), ROLES[role])) continue;
        Message *prepare = message_about(MESSAGE_PREPARE, id, ATTEMPT);
        message_set_text(prepare, "model", getenv("LATENT_TEST_MODEL"));
        message_set_text(prepare, "kernels", ops_kernel_set(0));
        json_set_copy(prepare->header, "fingerprint", json_get(cluster->description, "fingerprint"));
        json_set_copy(prepare->header, "job", job);
        cJSON *addresses = cJSON_AddObjectToObject(prepare->header, "route");
        for (int other = 0; other < ROLE_COUNT; other++) json_set_text(addresses, ROLES[other], ROLES[other]);
        add_files(prepare, task, job, role);
        if (cluster->jobs[id].checkpoint)
            assert_true(message_copy_blobs(prepare, cluster->jobs[id].checkpoint, &error));
        cluster_tell(cluster, role, prepare);
        cluster_tell(cluster, role, message_about(MESSAGE_START, id, ATTEMPT));
    }
}

static void take_parcels(Cluster *cluster, Role role) {
    for (Message *parcel; (parcel = queue_pop(&cluster->parcels[role]));) cluster_tell(cluster, role, parcel);
}

static void drop(Cluster *cluster, int id) {
    for (int role = 0; role < ROLE_COUNT; role++) {
        cluster_tell(cluster, role, message_about(MESSAGE_DROP, id, ATTEMPT));
        take_parcels(cluster, role);
    }
}

void cluster_forget(Cluster *cluster, int id) {
    drop(cluster, id);
    report_clear(&cluster->jobs[id]);
}

void cluster_restart(Cluster *cluster, int id, const char *job) {
    drop(cluster, id);
    cluster->jobs[id].stream.size = cluster->jobs[id].stream_at_checkpoint;
    cluster->jobs[id].segments.size = cluster->jobs[id].segments_at_checkpoint;
    buffer_clear(&cluster->jobs[id].files);
    cluster_submit(cluster, id, job);
}

static bool step_role(Cluster *cluster, Role role) {
    cluster->stepping = role;
    if (!executor_step(cluster->roles[role])) return false;
    cluster->steps[role]++;
    return true;
}

bool cluster_step(Cluster *cluster) {
    for (int role = ROLE_COUNT - 1; role >= 0; role--) {
        take_parcels(cluster, role);
        if (step_role(cluster, role)) return true;
    }
    return false;
}

bool cluster_go_round(Cluster *cluster) {
    bool worked = false;
    for (int role = 0; role < ROLE_COUNT; role++) {
        take_parcels(cluster, role);
        while (step_role(cluster, role)) worked = true;
    }
    return worked;
}

void cluster_run(Cluster *cluster) {
    while (cluster_go_round(cluster)) continue;
}

static void assert_same_buffer(const Buffer *buffer, const Buffer *expected) {
    assert_int_equal(buffer->size, expected->size);
    if (expected->size > 0) assert_memory_equal(buffer->bytes, expected->bytes, expected->size);
}

void assert_same_output(const JobReport *job, const JobReport *expected) {
    assert_string_equal(job->error.text, "");
    assert_true(job->finished && expected->finished && expected->stream.size + expected->files.size > 0);
    assert_same_buffer(&job->stream, &expected->stream);
    assert_same_buffer(&job->segments, &expected->segments);
    assert_same_buffer(&job->files, &expected->files);
}
