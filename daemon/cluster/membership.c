#include "daemon/cluster/membership.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/settings/models.h"
#include "proto/util/text.h"
#include "proto/wire/link_tcp.h"

enum { TICK_MS = 1000 };

// Sends a message that has no members. Returns false if the peer has gone.
static bool send_empty(const Peer *peer, MessageType type) {
    OWNED_MESSAGE Message *message = message_new(type);
    return link_reply(peer, message);
}

static void send_refusal(const Peer *peer, const Error *reason) {
    OWNED_MESSAGE Message *message = message_refusal(reason);
    link_reply(peer, message);
    log_line("refused %s: %s", peer->host, reason->text);
}

static Node *first_remote_node(const Cluster *cluster) {
    return TAILQ_NEXT(cluster_local_node(cluster), in_list);
}

static void remove_node(Node *node, int log_priority, const char *how) {
    log_at(log_priority, "node %s %s%s", node->name, how,
           node->allocation_count > 0 ? "; its jobs go back to the queue" : "");
    cluster_remove(node);
}

static void remove_if_drained(Node *node) {
    if (!node->is_leaving || node->allocation_count > 0) return;
    send_empty(&node->peer, MESSAGE_FAREWELL);
    remove_node(node, LOG_INFO, "has finished its jobs and left");
}

// Only a failed send shows that a connection has ended. Silence is counted in ticks, as a worker's lease is.
static void on_tick(uv_timer_t *timer) {
    Cluster *cluster = ((Membership *)timer->data)->cluster;
    double lease = fmax(cluster->supervisor->config->lease, LINK_SILENCE_SECONDS);
    for (Node *node = first_remote_node(cluster), *next; node; node = next) {
        next = TAILQ_NEXT(node, in_list);
        if (!send_empty(&node->peer, MESSAGE_PING))
            remove_node(node, LOG_WARNING, "is lost");
        else if (++node->silent_seconds > lease)
            remove_node(node, LOG_WARNING, "has been silent for its lease");
        else
            remove_if_drained(node);
    }
    if (cluster->node_count == 1) uv_timer_stop(timer);
}

void membership_init(Membership *membership, uv_loop_t *loop, Cluster *cluster, ModelSync *model_sync,
                     DiskSurveys *disk_surveys) {
    *membership = (Membership){cluster, model_sync, .disk_surveys = disk_surveys};
    uv_timer_init(loop, &membership->ticker);
    membership->ticker.data = membership;
}

static bool is_host(const char *text) {
    Endpoint endpoint = {0};
    return endpoint_parse(text, "", &endpoint, &(Error){0}) && strcmp(endpoint.host, text) == 0;
}

static bool check_join(const Cluster *cluster, const cJSON *join, Error *error) {
    const char *name = json_text(join, "name", "");
    if (!is_plain_name(name) || strlen(name) > MAX_NODE_NAME_BYTES || !is_digest(json_text(join, "instance", "")) ||
        !is_host(json_text(join, "via", "")) ||
        (json_get(join, "advertise") && !is_host(json_text(join, "advertise", ""))))
        return refuse(error, "a join needs a name, an instance and hosts as docs/protocol.md gives them");
    if (!json_lists(json_get(join, "capabilities"), FULL_FINGERPRINT))
        return refuse(error,
                      "the node %s runs a release that cannot check every byte of a model's weights, so its results "
                      "could come from others; upgrade latentd there, and join again",
                      name);
    return cluster->node_count <= MAX_NODES || fault(error, "the coordinator has its limit of %d nodes", MAX_NODES);
}

// A node may reconnect before its old connection has been found dead, and should then get its name back.
static void remove_stale_connections(Cluster *cluster, const Peer *peer, const cJSON *join) {
    for (Node *node = first_remote_node(cluster), *next; node; node = next) {
        next = TAILQ_NEXT(node, in_list);
        bool is_same_process =
            strcmp(node->peer.key.hex, peer->key.hex) == 0 && json_text_is(join, "instance", node->identity.instance);
        bool has_same_name = strcasecmp(node->name, json_text(join, "name", "")) == 0;
        if (is_same_process || (has_same_name && !send_empty(&node->peer, MESSAGE_PING)))
            remove_node(node, LOG_WARNING, "is lost");
    }
}

static char *unused_name(const Cluster *cluster, const char *wanted) {
    char *name = must_copy(wanted);
    for (int number = 2; cluster_find(cluster, name); number++) {
        free(name);
        name = must_format("%s-%d", wanted, number);
    }
    return name;
}

// Returns NULL for a node on the coordinator's own machine.
static char *host_of(const Peer *peer, const cJSON *join) {
    static const char mapped[] = "::ffff:";
    if (json_get(join, "advertise")) return must_copy(json_text(join, "advertise", ""));
    const char *address = peer->host + (text_starts_with(peer->host, mapped) ? strlen(mapped) : 0);
    if (text_starts_with(address, "127.") || strcmp(address, "::1") == 0) return NULL;
    return must_format(strchr(address, ':') ? "[%s]" : "%s", address);
}

// The connection that a message came on.
typedef struct {
    const Peer *peer;
    const char *key_name;
    Node *node; // NULL until it has joined
} Sender;

static void handle_join(Membership *membership, const Sender *sender, Message **message) {
    const cJSON *join = (*message)->header;
    const Peer *peer = sender->peer;
    Error error = {0};
    remove_stale_connections(membership->cluster, peer, join);
    if (!check_join(membership->cluster, join, &error)) {
        send_refusal(peer, &error);
        return;
    }
    OWNED_TEXT char *name = unused_name(membership->cluster, json_text(join, "name", ""));
    Node *node = cluster_add(membership->cluster, name);
    node->peer = *peer;
    node->identity = (NodeIdentity){.instance = must_copy(json_text(join, "instance", "")),
                                    .release = must_copy(json_text(join, "release", LATENT_VERSION)),
                                    .key_name = must_copy(sender->key_name),
                                    .host = host_of(peer, join),
                                    .via = must_copy(json_text(join, "via", ""))};
    OWNED_MESSAGE Message *answer = message_new(MESSAGE_JOINED);
    message_set_text(answer, "name", name);
    json_set(answer->header, "capabilities", cJSON_CreateStringArray((const char *[]){FULL_FINGERPRINT}, 1));
    link_reply(peer, answer);
    log_event("node %s joined from %s, with the key %s", name, peer->host, sender->key_name);
    if (!uv_is_active((uv_handle_t *)&membership->ticker))
        uv_timer_start(&membership->ticker, on_tick, TICK_MS, TICK_MS);
}

static void handle_leave(Membership *membership, const Sender *sender, Message **message) {
    (void)membership, (void)message;
    remove_node(sender->node, LOG_INFO, "has left");
}

static void handle_holding(Membership *membership, const Sender *sender, Message **message) {
    (void)membership;
    model_sync_handle_holding(sender->node, (*message)->header);
}

static void handle_fetch(Membership *membership, const Sender *sender, Message **message) {
    model_sync_handle_fetch(membership->model_sync, sender->node, (*message)->header);
}

static void handle_disk_usage(Membership *membership, const Sender *sender, Message **message) {
    disk_surveys_handle_answer(membership->disk_surveys, sender->node, (*message)->header);
}

static void handle_supervisor_message(Membership *membership, const Sender *sender, Message **message) {
    (void)membership;
    cluster_handle_message(sender->node, message);
    remove_if_drained(sender->node);
}

typedef enum { NOT_JOINED, JOINED } NodeState;

typedef struct {
    NodeState state; // the one that permits the message
    void (*handle)(Membership *membership, const Sender *sender, Message **message);
} NodeRule;

// What a node may send, besides its workers' reports.
static const NodeRule RULES[MESSAGE_TYPE_COUNT] = {
    [MESSAGE_JOIN] = {NOT_JOINED, handle_join},           [MESSAGE_LEAVE] = {JOINED, handle_leave},
    [MESSAGE_HOLDING] = {JOINED, handle_holding},         [MESSAGE_FETCH] = {JOINED, handle_fetch},
    [MESSAGE_DISK_USAGE] = {JOINED, handle_disk_usage},   [MESSAGE_MACHINE] = {JOINED, handle_supervisor_message},
    [MESSAGE_DOWN] = {JOINED, handle_supervisor_message},
};

// The state of the attempt decides further on whether a report is permitted (daemon/scheduler/attempt/reports.c).
static const NodeRule REPORT_RULE = {JOINED, handle_supervisor_message};

static Node *find_node(const Cluster *cluster, const Peer *peer) {
    Node *node;
    TAILQ_FOREACH (node, &cluster->nodes, in_list)
        if (peer_equal(&node->peer, peer)) break;
    return node;
}

void membership_handle_message(Membership *membership, const Peer *peer, const char *key_name, Message **message,
                               const Error *malformed) {
    Node *node = find_node(membership->cluster, peer);
    if (node) node->silent_seconds = 0;
    if (!*message) {
        send_refusal(peer, malformed);
        if (node) remove_node(node, LOG_WARNING, "was dismissed"); // its jobs would wait for the lost message
        return;
    }
    MessageType type = (*message)->type;
    const NodeRule *rule = message_type_is_report(type) ? &REPORT_RULE : &RULES[type];
    if (rule->handle && rule->state == (node ? JOINED : NOT_JOINED))
        rule->handle(membership, &(Sender){peer, key_name, node}, message);
    else if (!node)
        send_empty(peer, MESSAGE_REJOIN); // most likely a node that was given up for lost, and does not know it
    else if (type != MESSAGE_UNKNOWN)
        log_line("ignored `%s` from the node %s, which may not send it", message_type_name(type), node->name);
}

void membership_revoke(Membership *membership, const char *key, const Error *reason) {
    for (Node *node = first_remote_node(membership->cluster), *next; node; node = next) {
        next = TAILQ_NEXT(node, in_list);
        if (strcmp(node->peer.key.hex, key) != 0) continue;
        send_refusal(&node->peer, reason);
        remove_node(node, LOG_INFO, "was dismissed");
    }
}
