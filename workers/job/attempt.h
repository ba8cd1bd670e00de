// An attempt is one run of a job, as one role sees it. The role's part of the task is one function, which the runtime
// suspends and resumes:
//
//     static void decode(Attempt *attempt, void *self) {
//         if (!attempt_admit(attempt, memory_needed(self, attempt->job))) return;
//         OWNED Tensor latent = attempt_receive(attempt, "latent", UNNUMBERED, DTYPE_F32, ANY, ANY);
//         if (attempt_failed(attempt)) return;
//         ...
//         attempt_finish(attempt);
//     }
//
// It is suspended only in the calls that say so, and the work from one of those to the next is a *step*. It fails by
// setting `error`. Once it has failed or has been dropped, nothing more is sent, those calls return at once, and the
// function should return too, so that its OWNED variables are freed.
#pragma once

#include "proto/job/role.h"
#include "workers/engine/encoder_cache.h"
#include "workers/engine/engine.h"
#include "workers/job/job.h"

typedef struct Attempt Attempt;

typedef bool Condition(const Attempt *attempt, const void *context);
typedef void ParallelFunction(Attempt *attempt, void *context, int index);

// What a suspended function waits for. With neither a condition nor a request, it waits only for its turn.
typedef struct {
    Condition *condition;
    const void *context;
    Request *request;
    const char *replier; // the address of a worker whose reply would meet the condition
    bool is_timed;       // time alone will meet the condition, and the runtime checks it a few times a second
} Wait;

// What the runtime does for an attempt.
typedef struct {
    // Takes a message for a role on the attempt's route, or for the daemon if `to` is NULL.
    void (*send)(Attempt *attempt, const Role *to, Message **message);
    void (*suspend)(Attempt *attempt, Wait wait);
    // Returns when every call has returned.
    void (*run_in_parallel)(Attempt *attempt, ParallelFunction *function, void *context, int count);
    // Books the work so far to the attempt's stage, which is about to change.
    void (*end_stage)(Attempt *attempt);
    // Takes a parcel between an extra worker and its leader.
    void (*send_to)(Attempt *attempt, const char *address, Message **parcel);
} AttemptHost;

// Tensors that other roles have sent, and that have yet to be received.
typedef struct {
    struct Arrival *arrivals;
    int count;
} Inbox;

// The state of extras.c. A late worker still owes a reply, which is no longer wanted.
typedef enum { EXTRA_IDLE, EXTRA_ASKED, EXTRA_REPLIED, EXTRA_LATE, EXTRA_GIVEN_UP } ExtraState;

typedef struct {
    int id; // 0 in a free slot
    char *address;
    ExtraState state;
    Message *reply;
    double slack; // the seconds by which its next reply may be overdue
    int misses;   // how often it has been late
    int posted;   // parcels, to an extra route
} ExtraWorker;

typedef struct {
    int wanted;
    bool are_routes;
    ExtraWorker workers[MAX_EXTRA_WORKERS];
} Extras;

struct Attempt {
    const Job *job;
    Ops *ops;
    Error error;
    int round;           // sent with each parcel, and set by each that arrives
    void *preview_state; // optional, for the component's `preview`; it may be one of the function's variables

    // The rest is for the runtime and for this folder.
    const AttemptHost *host;
    Engine *engine; // the loaded model's, as is the encoder cache
    EncoderCache *encoder_cache;
    CacheScope cache_scope;
    const Message *request; // the daemon's `prepare`: the job, its route, its input files and its last checkpoint
    size_t memory;          // working memory, in bytes
    bool is_dropped;
    const char *stage;
    int texts; // pieces of text that this role knows to have been output, by itself or by another
    Inbox inbox;
    Extras extras;
    Message *stored_piece; // the daemon's answer to a `read`, until stored.c takes it
};

// Whether it has failed or has been dropped.
bool attempt_failed(const Attempt *attempt);

// Each of the next six suspends the function, and returns false if the attempt has failed.

// States the most bytes that the role will need, weights apart, and waits until the daemon starts the job. Before this
// call a function refuses bad input, allocates little and computes nothing: preflight runs it up to here.
bool attempt_admit(Attempt *attempt, size_t memory);

// Ends the step. Parcels then leave, and other attempts have their turn. It waits while its own parcels are backed up.
bool attempt_yield(Attempt *attempt);

// Waits until the condition holds. If that is so already, it is not suspended.
bool attempt_wait(Attempt *attempt, Condition *condition, const void *context);

// The same where time alone may meet the condition. It is checked a few times a second.
bool attempt_wait_timed(Attempt *attempt, Condition *condition, const void *context);

// Waits until the engine has served the request, in a batch with those of other attempts. What follows shares that
// step, so yield before any long work.
bool attempt_run(Attempt *attempt, Request *request);

// Calls the function once for each index below `count`. The calls take turns wherever they are suspended, so their
// requests share batches.
bool attempt_in_parallel(Attempt *attempt, ParallelFunction *function, void *context, int count);

// engine_keep, unless the attempt has failed. The sequence of one that was merely dropped is still good.
void attempt_keep(Attempt *attempt, const Sequence *sequence);

// encoder_cache_find and encoder_cache_add, in the attempt's scope. An attempt that has failed adds nothing.
Tensor attempt_find_encoded(Attempt *attempt, Digest key, PatchGrid *grid);
void attempt_keep_encoded(Attempt *attempt, EncoderOutput entry);

// For this folder: frees the message, after sending it unless the attempt has failed; and adds a tensor to one.
void attempt_emit(Attempt *attempt, const Role *to, Message *message);
void attempt_add_blob(Attempt *attempt, Message *message, const char *name, Tensor tensor, Shape shape);

// A list that ends with a zeroed one, as TENSORS({"a", a}, {"b", b}) makes it.
typedef struct {
    const char *name;
    Tensor tensor;
} NamedTensor;

#define TENSORS(...) ((const NamedTensor[]){__VA_ARGS__, {0}})

// In parcels and traces, a tensor of a series is called NAME.NUMBER. The caller frees the name.
enum { UNNUMBERED = -1 };
char *numbered_name(const char *name, int number);
