#include "daemon/flight.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/admission.h"
#include "daemon/store/listing.h"
#include "proto/file.h"
#include "proto/job.h"

// Checkpoints that come faster than this wait in memory, where they still outlive a worker.
#define SAVE_SECONDS 1.0
#define LOOK_SECONDS 2.0

static Message *about(const Flight *flight, const char *type) {
    Message *message = message_new(type);
    message_set_number(message, "id", (double)flight->id);
    message_set_number(message, "attempt", flight->attempt);
    return message;
}

static const cJSON *task_of(const Flight *flight) {
    const cJSON *tasks = json_get(json_get(flight->row, "plan"), "tasks");
    return json_get(tasks, json_text(json_get(flight->row, "job"), "task", ""));
}

double flight_seconds(const Flight *flight) {
    return json_number(flight->row, "seconds", 0) + (flight->started_at > 0 ? now_seconds() - flight->started_at : 0);
}

static bool attach_files(const Flight *flight, Message *message, const char *role, Error *error) {
    const cJSON *files = json_get(flight->row, "files"), *file;
    cJSON_ArrayForEach (file, files) {
        const char *reader = file_reader(task_of(flight), json_get(flight->row, "job"), file->string);
        if (!reader || strcmp(reader, role) != 0) continue;
        size_t size;
        OWNED_TEXT char *path = store_input_path(flight->store, file->valuestring);
        OWNED_TEXT char *bytes = file_read(path, MAX_INPUT_BYTES, &size, error);
        if (!bytes || !message_add_bytes(message, file->string, bytes, size, error)) return false;
    }
    return true;
}

static Message *preparation(const Flight *flight, const Placement *placement, const Worker *worker, Error *error) {
    OWNED_MESSAGE Message *message = about(flight, "prepare");
    static const char *const copied[] = {"fingerprint", "precision", "kernels", "trace"};
    for (int i = 0; i < COUNT_OF(copied); i++)
        json_set_copy(message->header, copied[i], json_get(flight->row, copied[i]));
    message_set_text(message, "model", lending_path(worker->node, flight->offer, json_text(flight->row, "model", "")));
    cJSON *record = record_of(flight->row);
    json_set_copy(message->header, "job", json_get(record, "job"));
    json_set(message->header, "record", record);
    cJSON *route = cJSON_AddObjectToObject(message->header, "route");
    cJSON *same_device = cJSON_AddArrayToObject(message->header, "same_device");
    for (int role = 0; role < ROLE_COUNT; role++) {
        const Worker *other = placement->workers[role];
        OWNED_TEXT char *address = other ? worker_address(other, worker->node) : NULL;
        json_set_text(route, ROLES[role], address);
        if (other && other->node == worker->node && strcmp(worker_device(other), worker_device(worker)) == 0)
            cJSON_AddItemToArray(same_device, cJSON_CreateString(ROLES[role]));
    }
    bool whole = attach_files(flight, message, ROLES[worker->role], error) &&
                 (!flight->checkpoint || message_copy_blobs(message, flight->checkpoint, error));
    return whole ? message_move(&message) : NULL;
}

static Seat *seat_on(Flight *flight, const Node *node) {
    Seat *seat = flight->seats;
    while (seat->node != node) seat++;
    return seat;
}

// Idle models hold a GPU's memory, which may be what the job lacked.
static void clear_gpus(const Node *node) {
    OWNED_MESSAGE Message *message = message_new("unload");
    const Worker *worker;
    TAILQ_FOREACH (worker, &node->workers, in_list)
        if (worker->pid && strcmp(worker_device(worker), "cpu") != 0) worker_send(worker, message);
}

static void prepare(Flight *flight, const Placement *placement) {
    for (; flight->seat_count < placement->seat_count; flight->seat_count++) {
        Seat *seat = &flight->seats[flight->seat_count];
        *seat = placement->seats[flight->seat_count];
        seat->flight = flight;
        seat_take(seat);
        if (flight->suspect) clear_gpus(seat->node);
    }
    Error error = {0};
    if (flight->seat_count == 0) fault(&error, "the store's row for this job is damaged; submit it again");
    if (strcmp(placement->kernels, GPU_KERNELS) == 0 && !placement_has_gpu(placement))
        fault(&error, "the job asked for a GPU, and latentd now has none; start it with --device cuda:0, and retry");
    for (int role = 0; role < ROLE_COUNT && error.kind == ERROR_NONE; role++) {
        Worker *worker = placement->workers[role];
        OWNED_MESSAGE Message *message = worker ? preparation(flight, placement, worker, &error) : NULL;
        if (!message) continue;
        flight->route[flight->hop_count++] = (Hop){worker, seat_on(flight, worker->node), .role = role};
        worker->attempts++;
        worker_send(worker, message);
    }
    if (error.kind != ERROR_NONE) flight_close(flight, ENDING_FAILED, &error);
}

static void tell_text_from(const Flight *flight, size_t offset) {
    Error ignored = {0}; // the whole text comes with the result
    OWNED_MESSAGE Message *message = about(flight, "text");
    message_set_number(message, "offset", (double)offset);
    if (offset < flight->text.size &&
        message_add_bytes(message, "data", flight->text.bytes + offset, flight->text.size - offset, &ignored))
        followers_tell(flight->followers, flight->submission, message);
}

static void tell_sound(const Flight *flight) {
    OWNED_MESSAGE Message *message = about(flight, "sound");
    message_set_number(message, "size", (double)flight->sound.written);
    if (flight->sound.written > 0) followers_tell(flight->followers, flight->submission, message);
}

static void open_sound(Flight *flight) {
    size_t size = flight->checkpoint ? (size_t)json_whole(flight->checkpoint->header, "sound_size") : 0;
    if (!spool_open(&flight->sound, flight->store, flight->id, size)) {
        log_line("job %" PRId64 " starts from the beginning, as %s has lost its end", flight->id, flight->sound.path);
        message_free(&flight->checkpoint);
        flight->preview_is_stale = false;
    }
    tell_sound(flight);
}

Flight *flight_begin(int64_t job, const Placement *placement, Store *store, Followers *followers, Error *error) {
    Checkpoint checkpoint = {0};
    cJSON *row = attempts_begin(store, job, placement->kernels, &checkpoint, error);
    if (!row) {
        checkpoint_clear(&checkpoint);
        return NULL;
    }
    Flight *flight = must_alloc(sizeof *flight);
    *flight = (Flight){.id = job,
                       .submission = json_whole(row, "submission"),
                       .attempt = json_int(row, "attempt", 1),
                       .priority = json_int(row, "priority", 0),
                       .suspect = json_flag(row, "suspect"),
                       .row = row,
                       .offer = offer_name(row),
                       .store = store,
                       .followers = followers,
                       .pace.progress = json_number(row, "progress", 0),
                       .text = checkpoint.text,
                       .notices = cJSON_CreateArray(),
                       .stages = cJSON_CreateObject(),
                       .checkpoint = checkpoint.message,
                       .checkpoint_text_size = checkpoint.text.size,
                       .checkpoint_is_saved = true,
                       .preview_is_stale = checkpoint.message != NULL};
    TAILQ_INIT(&flight->outputs);
    TAILQ_INIT(&flight->early);
    if (json_text_is(task_of(flight), "output", "sound")) open_sound(flight);
    tell_text_from(flight, 0);
    prepare(flight, placement);
    return flight;
}

void flight_free(Flight *flight) {
    for (int i = 0; i < flight->seat_count; i++) seat_leave(&flight->seats[i]);
    free(flight->offer);
    cJSON_Delete(flight->row);
    cJSON_Delete(flight->notices);
    cJSON_Delete(flight->stages);
    buffer_clear(&flight->text);
    spool_close(&flight->sound);
    queue_clear(&flight->outputs);
    queue_clear(&flight->early);
    message_free(&flight->checkpoint);
    message_free(&flight->preview);
    free(flight);
}

static void tell_route(const Flight *flight, const char *type) {
    OWNED_MESSAGE Message *message = about(flight, type);
    for (const Hop *hop = flight->route; hop < flight->route + flight->hop_count; hop++)
        if (hop->worker) worker_send(hop->worker, message);
}

void flight_start(Flight *flight) {
    flight->state = FLIGHT_RUNNING;
    flight->started_at = now_seconds();
    tell_route(flight, "start");
}

void flight_close(Flight *flight, EndingKind ending, const Error *error) {
    if (flight->state == FLIGHT_CLOSING) return;
    flight->state = FLIGHT_CLOSING;
    flight->ending = ending;
    if (error) flight->error = *error;
    tell_route(flight, "drop");
}

bool flight_has_landed(const Flight *flight) {
    for (int i = 0; i < flight->hop_count; i++)
        if (flight->route[i].worker) return false;
    return flight->state == FLIGHT_CLOSING;
}

static Hop *find_hop(Flight *flight, const Worker *worker) {
    for (int i = 0; i < flight->hop_count; i++)
        if (flight->route[i].worker == worker) return &flight->route[i];
    return NULL;
}

void flight_lose_worker(Flight *flight, const Worker *worker, const char *reason) {
    Hop *hop = find_hop(flight, worker);
    if (!hop) return;
    hop->worker = NULL;
    Error error = {0};
    if (reason) fault(&error, "%s", reason);
    EndingKind death = worker->node->seat_count == 1 ? ENDING_LONE_DEATH : ENDING_SHARED_DEATH;
    EndingKind ending = reason && flight->state != FLIGHT_WAITING ? death : ENDING_YIELDED;
    if (flight->unlinked[0]) { // a neighbour noticed first, and the network was not at fault
        flight->unlinked[0] = flight->unlinked[1] = NULL;
        flight->ending = ending;
        flight->error = error;
    }
    flight_close(flight, ending, &error);
}

bool flight_save_checkpoint(Flight *flight, Error *error) {
    if (flight->checkpoint_is_saved) return true;
    flight->saved_at = now_seconds();
    flight->checkpoint_is_saved = spool_sync(&flight->sound, error) &&
                                  attempts_checkpoint(flight->store, flight->id, flight->checkpoint, flight->text.bytes,
                                                      flight->checkpoint_text_size, flight_seconds(flight), error);
    return flight->checkpoint_is_saved;
}

// On a full disk the job goes on, and the next try may find room.
static void save_checkpoint_if_due(Flight *flight) {
    if (now_seconds() - flight->saved_at >= SAVE_SECONDS) flight_save_checkpoint(flight, &(Error){0});
}

bool flight_record(Flight *flight, Error *error) {
    if (flight->ending != ENDING_DONE) flight_save_checkpoint(flight, &(Error){0});
    Ending ending = {.job = flight->id,
                     .attempt = flight->attempt,
                     .kind = flight->ending,
                     .error = &flight->error,
                     .outputs = &flight->outputs,
                     .text = &flight->text,
                     .sound = &flight->sound,
                     .output = json_text(task_of(flight), "output", ""),
                     .notices = flight->notices->child ? flight->notices : NULL,
                     .stages = flight->stages,
                     .seconds = flight_seconds(flight)};
    return attempts_end(flight->store, &ending, error);
}

static void take_ready(Flight *flight, Hop *hop, const cJSON *ready) {
    hop->is_ready = true;
    hop->previews = json_flag(ready, "previews");
    hop->memory = json_number(ready, "memory", 0);
    hop->seat->memory += hop->memory;
    flight->memory += hop->memory;
    for (int i = 0; i < flight->hop_count; i++)
        if (!flight->route[i].is_ready) return;
    if (flight->state == FLIGHT_PREPARING) flight->state = FLIGHT_WAITING;
}

static void take_checkpoint(Flight *flight, Message **message) {
    message_free(&flight->checkpoint);
    flight->checkpoint = message_move(message);
    flight->checkpoint_text_size = flight->text.size;
    if (flight->sound.path) message_set_number(flight->checkpoint, "sound_size", (double)spool_size(&flight->sound));
    flight->checkpoint_is_saved = flight->suspect = false;
    flight->preview_is_stale = true;
    flight->pace.progress = json_number(flight->checkpoint->header, "fraction", 0);
    save_checkpoint_if_due(flight);
}

static void take_output(Flight *flight, Message **message) {
    const Blob *data = message_blob(*message, "data");
    size_t offset = flight->text.size;
    Error error = {0};
    if (!data) return;
    if (json_text_is((*message)->header, "kind", "text")) {
        flight->texts++;
        if (buffer_append(&flight->text, data->data, data->size, &error)) tell_text_from(flight, offset);
    } else if (flight->sound.path) {
        if (spool_append(&flight->sound, data->data, data->size, &error)) tell_sound(flight);
    } else {
        queue_push(&flight->outputs, message);
    }
    if (error.kind != ERROR_NONE) flight_close(flight, ENDING_FAILED, &error);
}

static void take_progress(Flight *flight, const cJSON *report) {
    pace_update(&flight->pace, report);
    OWNED_MESSAGE Message *event = about(flight, "progress");
    pace_describe(&flight->pace, event->header);
    if (json_flag(report, "milestone")) cJSON_AddTrueToObject(event->header, "milestone");
    followers_tell(flight->followers, flight->submission, event);
}

static void take_preview(Flight *flight, Message **message) {
    flight->preview_awaited = false;
    if (!message_blob(*message, "rgb")) return;
    message_free(&flight->preview);
    flight->preview = message_move(message);
    if (followers_want_previews(flight->followers, flight->submission))
        followers_tell(flight->followers, flight->submission, flight->preview);
}

static void take_report(Flight *flight, Message **message) {
    const cJSON *header = (*message)->header;
    if (message_is(*message, "notice"))
        cJSON_AddItemToArray(flight->notices, cJSON_CreateString(json_text(header, "text", "")));
    if (message_is(*message, "notice") || message_is(*message, "trace") || message_is(*message, "usage"))
        followers_tell(flight->followers, flight->submission, *message);
    else if (message_is(*message, "progress"))
        take_progress(flight, header);
    else if (message_is(*message, "output"))
        take_output(flight, message);
    else if (message_is(*message, "preview"))
        take_preview(flight, message);
    else if (message_is(*message, "checkpoint"))
        take_checkpoint(flight, message);
}

// Workers' messages are read in turns, so what follows from a text may come before it. A checkpoint would then be
// stored without the text's end.
static void take_in_order(Flight *flight, Message **message) {
    queue_push(&flight->early, message);
    for (Message *report = TAILQ_FIRST(&flight->early), *next; report; report = next) {
        next = TAILQ_NEXT(report, in_queue);
        if (json_int(report->header, "after_texts", 0) > flight->texts) continue;
        TAILQ_REMOVE(&flight->early, report, in_queue);
        take_report(flight, &report);
        message_free(&report);
        next = TAILQ_FIRST(&flight->early);
    }
}

static void take_unreachable(Flight *flight, const Hop *hop, const cJSON *report) {
    for (const Hop *other = flight->route; other < flight->route + flight->hop_count; other++) {
        if (flight->state == FLIGHT_CLOSING || !json_text_is(report, "role", ROLES[other->role])) continue;
        flight->unlinked[0] = hop->seat;
        flight->unlinked[1] = other->seat;
        Error error = {0};
        fault(&error, "%s cannot reach %s: %s", hop->seat->node->name, other->seat->node->name,
              json_text(report, "reason", ""));
        flight_close(flight, ENDING_YIELDED, &error);
    }
}

// A model that a node cannot load is that node's trouble, and not the job's.
static void take_failure(Flight *flight, const Hop *hop, const cJSON *report, Error *error) {
    if (json_flag(report, "may_pass") && !flight->suspect) {
        flight_close(flight, ENDING_SHARED_DEATH, error);
        return;
    }
    Node *node = hop->seat->node;
    bool is_the_nodes = json_flag(report, "unloadable") && !node_is_local(node);
    if (is_the_nodes) lending_refuse(node, flight->offer, error->text);
    if (is_the_nodes) error_prefix(error, node->name);
    flight_close(flight, is_the_nodes ? ENDING_YIELDED : ENDING_FAILED, error);
}

bool flight_handle(Flight *flight, const Worker *worker, Message **message) {
    Hop *hop = find_hop(flight, worker);
    const cJSON *header = (*message)->header;
    FlightState before = flight->state;
    bool was_suspect = flight->suspect;
    Error error = {0};
    if (!hop) return false;
    if (message_is(*message, "dropped") && flight->state == FLIGHT_CLOSING) {
        json_set_copy(flight->stages, ROLES[worker->role], json_get(header, "stages"));
        hop->parcel_bytes = fmax(0, json_number(header, "parcel_bytes", 0));
        hop->worker->attempts--;
        hop->worker = NULL;
        if (flight->unlinked[0] && flight_has_landed(flight))
            fleet_cut(flight->unlinked[0]->node, flight->unlinked[1]->node, flight->error.text);
        return true;
    }
    if (message_is(*message, "progress")) flight->busy_role = ROLES[hop->role];
    if (message_is(*message, "ready"))
        take_ready(flight, hop, header);
    else if (message_is(*message, "finished"))
        flight_close(flight, ENDING_DONE, NULL);
    else if (message_is(*message, "unreachable"))
        take_unreachable(flight, hop, header);
    else if (error_from_json(header, &error))
        take_failure(flight, hop, header, &error);
    else
        take_in_order(flight, message);
    return flight->state != before || flight->suspect != was_suspect;
}

// One request at a time, and always of the latest checkpoint, so previews never queue up.
static void ask_for_preview(Flight *flight) {
    for (const Hop *hop = flight->route; hop < flight->route + flight->hop_count; hop++) {
        if (!hop->previews) continue;
        OWNED_MESSAGE Message *request = about(flight, "preview");
        flight->preview_is_stale = false;
        flight->preview_awaited = message_copy_blobs(request, flight->checkpoint, &(Error){0});
        if (flight->preview_awaited) worker_send(hop->worker, request);
        return;
    }
}

void flight_tick(Flight *flight) {
    spool_catch_up(&flight->sound);
    save_checkpoint_if_due(flight);
    bool is_watched = now_seconds() - flight->looked_at < LOOK_SECONDS ||
                      followers_want_previews(flight->followers, flight->submission);
    if (flight->state == FLIGHT_RUNNING && is_watched && flight->preview_is_stale && !flight->preview_awaited)
        ask_for_preview(flight);
}
