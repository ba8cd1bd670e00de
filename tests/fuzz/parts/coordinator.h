// A real coordinator on a thread of the fuzzer, in the current folder. It has no workers, so no job runs, and it
// listens on the loopback only.
#pragma once

#include "proto/wire/link.h"

#define FIRST_JOB "{\"type\": \"submit\", \"model\": \"starter\", \"job\": {\"prompt\": \"x\"}}"

// Starts it on the first call, with one queued job, number 1. Returns its owner's link to it.
Link *coordinator_link(void);

// The next message, which the caller frees.
Message *receive(Link *link);
void send_json(Link *link, const char *json);

// The answer to a request in JSON, which must not be refused. The caller frees it.
Message *ask(const char *json);

// A message with those members, and with `blob`, if that is among them, as {name: text}. The caller frees it.
Message *message_from_json(const cJSON *members);

// Removes every job but the first.
void clear_queue(void);
