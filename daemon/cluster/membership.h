// Nodes joining and leaving: the coordinator's end of the nodes' messages (proto/wire/message_type.h).
//
// A node is one connection. When the connection ends, the node is forgotten, and whatever reconnects is a new node with
// no jobs. So nothing that a stale node still holds can count.
#pragma once

#include "daemon/cluster/disk_surveys.h"
#include "daemon/cluster/model_sync.h"

enum { MAX_NODES = 1000 };

typedef struct {
    Cluster *cluster;
    ModelSync *model_sync;
    DiskSurveys *disk_surveys;
    uv_timer_t ticker;
} Membership;

void membership_init(Membership *membership, uv_loop_t *loop, Cluster *cluster, ModelSync *model_sync,
                     DiskSurveys *disk_surveys);

// Handles a message that came with the node key called `key_name`. If `*message` is NULL, `malformed` says why.
void membership_handle_message(Membership *membership, const Peer *peer, const char *key_name, Message **message,
                               const Error *malformed);

// Removes the nodes that joined with that public key, and tells them why.
void membership_revoke(Membership *membership, const char *key, const Error *reason);
