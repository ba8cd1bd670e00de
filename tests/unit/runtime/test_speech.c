// How Breeze's segments and jobs share passes. LATENT_TEST_MODEL is a checkpoint that never ends its speech.
#include "tests/unit/runtime/cluster.h"

enum { JOBS = 2, SEGMENTS = 9, FRAMES = 6 };

static const char BOOK[] = "{\"task\": \"speak\", \"prompt\": \"A red fox.\\n\\nOne.\\n\\nTwo.\\n\\nSix.\\n\\nTen."
                           "\\n\\nRed.\\n\\nFox.\\n\\nDog.\\n\\nOak.\", "
                           "\"prose\": true, \"max_tokens\": 6, \"top_k\": 4}";

static int count_parcels(const Cluster *cluster, Role role) {
    int count = 0;
    for (const Message *parcel = TAILQ_FIRST(&cluster->parcels[role]); parcel; parcel = TAILQ_NEXT(parcel, in_queue))
        count++;
    return count;
}

// Lets a role work until it is idle. Returns how many of its steps sent parcels to the other role.
static int count_sending_steps(Cluster *cluster, Role role, Role to) {
    int steps = 0;
    cluster->stepping = role;
    for (int sent = count_parcels(cluster, to); executor_step(cluster->roles[role]); sent = count_parcels(cluster, to))
        if (count_parcels(cluster, to) > sent) steps++;
    return steps;
}

static void deliver_all(Cluster *cluster, Role role) {
    for (Message *parcel; (parcel = queue_pop(&cluster->parcels[role]));) cluster_tell(cluster, role, parcel);
}

// The vae role's orders reach the text role through the vision role.
static int pass_orders_on(Cluster *cluster) {
    deliver_all(cluster, ROLE_VAE);
    count_sending_steps(cluster, ROLE_VAE, ROLE_VISION);
    deliver_all(cluster, ROLE_VISION);
    count_sending_steps(cluster, ROLE_VISION, ROLE_TEXT);
    deliver_all(cluster, ROLE_TEXT);
    return count_sending_steps(cluster, ROLE_TEXT, ROLE_HEAD);
}

// The text role is given its frames one by one, and could run a pass for each if it did not wait for the others.
static void segments_and_jobs_share_passes_though_their_frames_arrive_apart(void **state) {
    (void)state;
    CLUSTER *cluster = cluster_new();
    for (int id = 0; id < JOBS; id++) cluster_submit(cluster, id, BOOK);
    int backbone_passes = pass_orders_on(cluster), last_depth_passes = 0, frames = 0;
    while (!TAILQ_EMPTY(&cluster->parcels[ROLE_HEAD])) {
        deliver_all(cluster, ROLE_HEAD);
        last_depth_passes += count_sending_steps(cluster, ROLE_HEAD, ROLE_TEXT);
        for (Message *frame; (frame = queue_pop(&cluster->parcels[ROLE_TEXT])); frames++) {
            cluster_tell(cluster, ROLE_TEXT, frame);
            backbone_passes += count_sending_steps(cluster, ROLE_TEXT, ROLE_HEAD);
        }
        backbone_passes += pass_orders_on(cluster);
    }
    assert_int_equal(frames, JOBS * SEGMENTS * FRAMES);
    // First come the jobs' voice segments, and then all the others, some of which may start one pass late.
    assert_in_range(backbone_passes, 2 * FRAMES, 2 * FRAMES + 1);
    assert_int_equal(last_depth_passes, backbone_passes);
    cluster_run(cluster);
    for (int id = 0; id < JOBS; id++) assert_true(cluster->jobs[id].finished);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(segments_and_jobs_share_passes_though_their_frames_arrive_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
