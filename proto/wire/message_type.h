// The types of message. docs/protocol.md says who sends each and what it carries.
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
