// The types of message. docs/protocol.md has those of clients, and the internal ones are at the end of this file.
#pragma once

#include <stdbool.h>

// Each type with its name on the wire. A type that is used in several places is listed under the first.
#define MESSAGE_TYPES(X)                     \
    /* Clients' requests */                  \
    X(MODELS, "models")                      \
    X(DESCRIBE, "describe")                  \
    X(UPLOAD, "upload")                      \
    X(UPLOAD_MANY, "upload_many")            \
    X(SUBMIT, "submit")                      \
    X(RUN, "run")                            \
    X(LIST, "list")                          \
    X(BATCHES, "batches")                    \
    X(STATUS, "status")                      \
    X(GET, "get")                            \
    X(COLLECT, "collect")                    \
    X(CANCEL, "cancel")                      \
    X(REMOVE, "remove")                      \
    X(RETRY, "retry")                        \
    X(PRIORITY, "priority")                  \
    X(PAUSE, "pause")                        \
    X(RESUME, "resume")                      \
    X(DRAIN, "drain")                        \
    X(SCALE, "scale")                        \
    X(NODES, "nodes")                        \
    X(INVITE, "invite")                      \
    X(KEYS, "keys")                          \
    X(REVOKE, "revoke")                      \
    X(DISK, "disk")                          \
    X(PRUNE, "prune")                        \
    /* The daemon's answers */               \
    X(OK, "ok")                              \
    X(REFUSED, "refused")                    \
    X(DESCRIPTION, "description")            \
    X(UPLOADED, "uploaded")                  \
    X(ACCEPTED, "accepted")                  \
    X(JOBS, "jobs")                          \
    X(RESULT, "result")                      \
    X(INVITATION, "invitation")              \
    X(DISK_USAGE, "disk_usage")              \
    /* Events for a client that waits */     \
    X(HASHING, "hashing")                    \
    X(ALIVE, "alive")                        \
    X(PROGRESS, "progress")                  \
    X(NOTICE, "notice")                      \
    X(TEXT, "text")                          \
    X(SOUND, "sound")                        \
    X(PREVIEW, "preview")                    \
    X(USAGE, "usage")                        \
    X(TRACE, "trace")                        \
    X(DONE, "done")                          \
    X(FAILED, "failed")                      \
    X(CANCELLED, "cancelled")                \
    X(OVER, "over")                          \
    /* Between a node and the coordinator */ \
    X(JOIN, "join")                          \
    X(JOINED, "joined")                      \
    X(MACHINE, "machine")                    \
    X(DOWN, "down")                          \
    X(PROVIDE, "provide")                    \
    X(HOLDING, "holding")                    \
    X(FETCH, "fetch")                        \
    X(PIECE, "piece")                        \
    X(PING, "ping")                          \
    X(REJOIN, "rejoin")                      \
    X(LEAVE, "leave")                        \
    X(FAREWELL, "farewell")                  \
    /* From the daemon to a worker */        \
    X(CONFIGURE, "configure")                \
    X(CACHE_LIMIT, "cache_limit")            \
    X(UNLOAD, "unload")                      \
    X(PREPARE, "prepare")                    \
    X(START, "start")                        \
    X(EXTRAS, "extras")                      \
    X(PROBE, "probe")                        \
    X(DROP, "drop")                          \
    /* From a worker to the daemon */        \
    X(HELLO, "hello")                        \
    X(BEAT, "beat")                          \
    X(READY, "ready")                        \
    X(PROBED, "probed")                      \
    X(LOST, "lost")                          \
    X(CHECKPOINT, "checkpoint")              \
    X(OUTPUT, "output")                      \
    X(READ, "read")                          \
    X(FINISHED, "finished")                  \
    X(UNREACHABLE, "unreachable")            \
    X(DROPPED, "dropped")                    \
    /* Between workers */                    \
    X(PARCEL, "parcel")                      \
    X(CREDIT, "credit")

#define MESSAGE_ENUMERATOR(id, name) MESSAGE_##id,
typedef enum {
    MESSAGE_UNKNOWN, // a type that this release does not have; the header still holds its name
    MESSAGE_TYPES(MESSAGE_ENUMERATOR) MESSAGE_TYPE_COUNT
} MessageType;
#undef MESSAGE_ENUMERATOR

// The name on the wire. MESSAGE_UNKNOWN has the empty name.
const char *message_type_name(MessageType type);
MessageType message_type_named(const char *name);

// Whether a worker may send it to the daemon about an attempt.
bool message_type_is_report(MessageType type);

// The members of the internal messages follow. Those in brackets are optional.
//
// From a node to the coordinator. A worker's messages pass through in both directions, with its process id as `worker`.
//
//   join         name, instance, release, capabilities, via, [advertise]. Anything before it is answered with `rejoin`.
//   machine      threads, cpus, jobs_at_once, memory, kernels, workers, [leaving]. A worker has slot, role, device,
//                state, load, restarts, and the members of its `hello` and `beat`.
//   down         worker, and a reason if it died.
//   holding      offer, state (daemon/cluster/holdings.h), and path, progress or error.
//   fetch        offer, file, stamp, offset, size.
//   disk_usage   survey, usage.
//   leave        Hands back its jobs at once.
//
// From the coordinator to a node:
//
//   joined       name, capabilities. After `refused` with the cause `system`, the node tries again.
//   provide      offer, [name], fetch, and the blob `listing` (workers/describe/manifest.h).
//   piece        offer, file, offset, and the blob `data` or an error.
//   disk         survey, which is a number, and [prune], a list of kinds.
//   ping         Sent each second, since only a failed send shows that a node has gone.
//   rejoin       The node has been given up, and must join afresh.
//   farewell     A node that is `leaving` has no jobs left.
//
// From the daemon to a worker. Every message about an attempt, in any direction, also has `id` and `attempt`.
//
//   configure    cores, memory_bound_cores, unload_after.
//   cache_limit  bytes, the most that a text worker's prefix cache may hold.
//   unload       Frees the weights on a GPU that no started attempt uses.
//   prepare      model, fingerprint, setup, revision, [adapters], precision, kernels, trace, job, [record],
//                [earlier_jobs], cache_salt, route, same_device; as blobs, the role's files and checkpoint/NAME.
//                `route` is {role: address}, and `same_device` lists the roles that can share this worker's GPU memory.
//                An extra worker also gets its id as `extra`, and the address of its `leader`.
//   extras       workers, the ready extra workers, each with id and address.
//   preview      A checkpoint's blobs. It is answered by `preview`, with the blob `rgb` if one could be made.
//   start, probe and drop have no other members.
//
// From a worker to the daemon. daemon/scheduler/attempt/reports.c has the states that permit each report.
//
//   hello        role, pid, address, kernels, [gpu]; port and key in a cluster; error and cause if its GPU is missing.
//   beat         memory, cpu_seconds, models, [gpu].
//   ready        memory, previews, [extra_workers, whole_routes].
//   progress     stage; or unit, step, steps, [fraction, milestone].
//   checkpoint   fraction, and the blobs checkpoint/NAME.
//   output       kind, the blob `data`, [logprob_sum, token_count]; or token.
//   read         job, kind, offset, size. It is answered by `result`, with the blob `data` unless the file has gone.
//   probed       idle (daemon/scheduler/attempt/stalls.h).
//   lost         role, from which a parcel was skipped.
//   unreachable  role, reason.
//   failed       error, cause; unloadable if the model was at fault, with has_model if only its adapters were; absent,
//                the path of a part that is away; may_pass if the job should be tried again alone.
//   dropped      stages, parcel_bytes; weights_error if the worker may have computed with changed weights.
//   finished has no other members, and notice, usage and trace are as for clients. A message that must follow some
//   pieces of the job's text counts them in `after_texts`.
//
// Between workers:
//
//   parcel       round, from, number, sequence, [loans, extra, extra_route], and tensors as blobs. `number` counts for
//                each attempt and pair of roles, and `sequence` for each link. `loans` names tensors that stay on a
//                GPU.
//   credit, ping sequence (workers/runtime/peers.h).
