// What every task of every family must bear: drops, bad parcels, restarts and company. LATENT_TEST_JOB is the job, as
// JSON, and tests/models/test_in_process.py lists them.
#include <stdlib.h>
#include <string.h>

#include "tests/unit/runtime/cluster.h"

static const char *job;
static Cluster *reference; // in which the job has run undisturbed, as job 0

static int run_reference(void **state) {
    (void)state;
    job = getenv("LATENT_TEST_JOB");
    reference = cluster_new();
    cluster_submit(reference, 0, job);
    while (cluster_step(reference)) continue;
    assert_string_equal(reference->jobs[0].error.text, "");
    return 0;
}

static int free_reference(void **state) {
    (void)state;
    cluster_free(&reference);
    return 0;
}

static void assert_unharmed(Cluster *cluster) {
    for (int role = 0; role < ROLE_COUNT; role++) assert_true(executor_is_idle(cluster->roles[role]));
    cluster->spoil = NULL;
    cluster_submit(cluster, 0, job);
    cluster_run(cluster);
    assert_same_output(&cluster->jobs[0], &reference->jobs[0]);
}

// Every one of the first few, and then ever fewer.
static int next_sample(int index) {
    return index + 1 + index / 6;
}

static void a_job_dropped_between_or_inside_steps_leaves_the_next_unharmed(void **state) {
    (void)state;
    CLUSTER *cluster = cluster_new();
    OWNED_MESSAGE Message *drop = message_about(MESSAGE_DROP, 0, ATTEMPT);
    for (int steps = 0, has_finished = false; !has_finished; steps = next_sample(steps))
        for (int is_inside = 0; is_inside < 2; is_inside++) {
            cluster_submit(cluster, 0, job);
            for (int i = 0; i < steps; i++) cluster_step(cluster);
            has_finished = cluster->jobs[0].finished;
            cluster->interruption = drop;
            if (is_inside) cluster_step(cluster);
            cluster->interruption = NULL;
            assert_string_equal(cluster->jobs[0].error.text, "");
            cluster_forget(cluster, 0);
        }
    assert_unharmed(cluster);
}

static void change_type(Blob *blob) {
    bool holds_bytes = blob->type == DTYPE_U8;
    blob->type = holds_bytes ? DTYPE_F16 : DTYPE_U8;
    if (holds_bytes) blob->shape.sizes[1] /= 2;
}

static void remove_rows(Blob *blob) {
    blob->shape.sizes[0] = 0;
}

static void remove_column(Blob *blob) {
    blob->shape.sizes[1]--;
}

// As integers these are out of any range, and as floats they are NaN or vast.
static void fill_negative(Blob *blob) {
    memset(blob->data, 0xFF, blob->size);
}

static void fill_vast(Blob *blob) {
    memset(blob->data, 0x7F, blob->size);
}

// A tensor of the wrong type always fails its job. One whose shape or values are wrong may pass for another job's.
static void a_bad_parcel_harms_no_job_but_its_own(void **state) {
    (void)state;
    void (*const spoilers[])(Blob *) = {change_type, remove_rows, remove_column, fill_negative, fill_vast};
    CLUSTER *cluster = cluster_new();
    for (int blob = 0; blob < reference->blobs_sent; blob = next_sample(blob))
        for (int i = 0; i < COUNT_OF(spoilers); i++) {
            cluster->spoil = spoilers[i];
            cluster->spoiled_blob = blob;
            cluster->blobs_sent = 0;
            cluster_submit(cluster, 0, job);
            while (cluster->jobs[0].error.kind == ERROR_NONE && cluster_step(cluster)) continue;
            if (spoilers[i] == change_type) assert_error(&cluster->jobs[0].error, ERROR_FAILED, "another worker sent");
            cluster_forget(cluster, 0);
        }
    assert_unharmed(cluster);
}

static void a_job_restarted_at_every_checkpoint_gives_the_same_bytes(void **state) {
    (void)state;
    CLUSTER *cluster = cluster_new();
    const JobReport *report = &cluster->jobs[0];
    cluster_submit(cluster, 0, job);
    for (int seen = 0; !report->finished && cluster_step(cluster); seen = report->checkpoints)
        if (report->checkpoints > seen && !report->finished) cluster_restart(cluster, 0, job);
    assert_same_output(report, &reference->jobs[0]);
    // A checkpoint's floats show differences that a picture's 8 bits hide.
    if (report->checkpoint) assert_true(have_same_blobs(report->checkpoint, reference->jobs[0].checkpoint));
    assert_int_equal(report->checkpoints > 0, getenv("LATENT_TEST_CHECKPOINTS") != NULL);
}

static void a_job_among_others_gives_the_same_bytes(void **state) {
    (void)state;
    CLUSTER *cluster = cluster_new();
    cluster_submit(cluster, 1, job);
    cluster_step(cluster);
    cluster_submit(cluster, 0, job);
    cluster_submit(cluster, 2, job);
    cluster->runs_answers = true;
    cluster_run(cluster);
    assert_same_output(&cluster->jobs[0], &reference->jobs[0]);
    assert_true(cluster->jobs[1].finished && cluster->jobs[2].finished);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_dropped_between_or_inside_steps_leaves_the_next_unharmed),
        cmocka_unit_test(a_bad_parcel_harms_no_job_but_its_own),
        cmocka_unit_test(a_job_restarted_at_every_checkpoint_gives_the_same_bytes),
        cmocka_unit_test(a_job_among_others_gives_the_same_bytes),
    };
    return cmocka_run_group_tests(tests, run_reference, free_reference);
}
