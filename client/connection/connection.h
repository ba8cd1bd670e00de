// The client's connection to a daemon: a running one, on this machine or another, or else a private one that ends with
// this process.
//
// If a running daemon goes away, the client waits a while for it to restart and sends its request again, so every
// request must be idempotent. The client waits indefinitely for a daemon that answers probes, and only a while for one
// that is stopped or hung.
#pragma once

#include "client/base/subprocess.h"
#include "client/connection/destination.h"
#include "client/terminal/screen.h"
#include "proto/util/digest.h"
#include "proto/wire/link.h"

typedef struct {
    Link *link;
    Link *probe; // a second link, open while a silent daemon is being probed
    Subprocess private_daemon;
    Destination destination;
    int reconnections;
    double timeout; // seconds to wait for a daemon that is gone or silent
    double silence; // seconds waited since the daemon last showed a sign of life
    Screen *screen; // to clear before a warning; may be NULL
    bool is_quiet;
    int signals;     // a signalfd for SIGINT and SIGTERM
    int last_signal; // the one of those that came last, or 0
    int last_tag;
    MessageQueue events;
} Connection;

// The store of a private daemon. One that is left behind is found again by its name.
typedef struct {
    Digest name;
    bool keeps_books; // it stays after a book has been spoken, so that speaking that again can reuse its segments
} PrivateStore;

// Connects to the running daemon. If there is none and `store` is not NULL, starts a private daemon on that. From here
// on, SIGINT and SIGTERM are reported as an error by the call that is waiting. Close the connection even after a
// failure.
bool connection_open(Connection *connection, const Arguments *arguments, const PrivateStore *store, Error *error);
// For a command that needs a running daemon. Waits up to a second for one, which a script may have only just started.
bool connection_open_running(Connection *connection, const Arguments *arguments, Error *error);
void connection_close(Connection *connection);

// Replaces the link with a new one to the same daemon, which cancels this client's runs and discards their events.
// Returns false if the daemon has gone.
bool connection_renew(Connection *connection, Error *error);

// Connects to the running daemon, calls the command, and closes the connection.
typedef bool ConnectedCommand(Connection *connection, const Arguments *arguments, Error *error);
bool with_connection(ConnectedCommand *command, const Arguments *arguments, Error *error);

// Sends a request and returns its answer, which the caller frees. A refusal is an error. Events that arrive meanwhile
// are queued for connection_receive, except that hashing progress is shown at once.
Message *connection_request(Connection *connection, Message *request, Error *error);

// Sends one request over a temporary connection. Returns NULL with no error if the user has neither a running daemon
// nor a service. Signal handling is restored afterwards.
Message *connection_request_once(const Arguments *arguments, Message *request, Error *error);

// Sets `*event` to the next event, or to NULL if none comes in time. Returns false on a signal, or if the daemon is
// gone for good.
bool connection_receive(Connection *connection, int milliseconds, Message **event, Error *error);
bool connection_sleep(Connection *connection, int milliseconds, Error *error);

// Builds a request about the job or batch id that the user typed, or about all jobs if `id` is NULL. The caller frees
// it.
Message *request_for_id(MessageType type, const char *id);

// Requests the description of a model, by name or absolute path. The caller frees the answer.
Message *connection_describe(Connection *connection, const char *model, Error *error);
Message *request_to_describe(const char *model, Error *error);

// Requests the status of the whole queue and of the workers. The caller frees the answer.
Message *connection_overview(Connection *connection, Error *error);

// Requests the list of nodes or of keys. The caller frees the list.
cJSON *connection_list(Connection *connection, MessageType type, Error *error);

// Tells the daemon that these jobs' results have been saved, so that it may eventually remove them.
bool connection_collect(Connection *connection, const cJSON *ids, Error *error);
bool connection_collect_job(Connection *connection, int64_t id, Error *error);

// Asks for a job's result `number`, counted from 0.
Message *connection_get_result(Connection *connection, int64_t id, int number, Error *error);
