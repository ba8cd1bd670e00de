// `latent cancel`, `retry`, `priority`, `pause`, `resume` and `scale`: each sends one request and reports the
// outcome.
#include <stdio.h>
#include <string.h>

#include "client/commands/commands.h"
#include "client/connection/connection.h"
#include "proto/job/job.h"
#include "proto/settings/config.h"
#include "proto/util/text.h"
#include "proto/util/units.h"

typedef struct {
    const char *command, *done, *applies_to;
    bool must_apply; // whether changing no job is an error
} Change;

static const Change CHANGES[] = {
    {"cancel", "cancelled", "that have not ended", false},
    {"retry", "queued", "that failed or were cancelled", true},
    {"priority", "changed the priority of", "that have not ended", true},
    {"pause", "paused", "that are queued or running", false},
    {"resume", "resumed", "that were paused by their id", false},
};

static bool report(const Arguments *arguments, const Change *change, int count, Error *error) {
    if (count == 0 && change->must_apply && arguments->operands[0][0] != 'b')
        return refuse(error, "nothing has changed: %s is for jobs %s", change->command, change->applies_to);
    if (arguments->options[OPTION_QUIET]) return true;
    if (arguments->options[OPTION_NODE])
        fprintf(stderr, "%s %s\n", change->done, arguments->options[OPTION_NODE]);
    else if (arguments->operand_count == 0)
        fprintf(stderr, "%s the queue\n", change->done);
    else if (count == 0)
        fprintf(stderr, "nothing has changed: %s is for jobs %s\n", change->command, change->applies_to);
    else
        fprintf(stderr, "%s %d job%s\n", change->done, count, plural(count));
    return true;
}

static bool change_jobs(Connection *connection, const Arguments *arguments, Error *error) {
    const Change *change = CHANGES;
    while (strcmp(change->command, arguments->command->name) != 0) change++;
    OWNED_MESSAGE Message *request = message_new(message_type_named(change->command));
    int count = arguments->operand_count, priority;
    if (request->type == MESSAGE_PRIORITY) {
        if (!parse_whole(arguments->operands[--count], "the last argument, the priority,", -MAX_PRIORITY, MAX_PRIORITY,
                         &priority, error))
            return false;
        message_set_number(request, "priority", priority);
    }
    cJSON *ids = count > 0 ? cJSON_AddArrayToObject(request->header, "ids") : NULL;
    for (int i = 0; i < count; i++) {
        OWNED_TEXT char *id = utf8_repair(arguments->operands[i], strlen(arguments->operands[i]), NULL);
        cJSON_AddItemToArray(ids, cJSON_CreateString(id));
    }
    message_set_user_text(request, "node", arguments->options[OPTION_NODE]);
    if (arguments->options[OPTION_FRESH]) cJSON_AddTrueToObject(request->header, "fresh");
    OWNED_MESSAGE Message *answer = connection_request(connection, request, error);
    return answer && report(arguments, change, json_int(answer->header, "changed", 0), error);
}

bool command_change(const Arguments *arguments, Error *error) {
    return with_connection(change_jobs, arguments, error);
}

static bool scale(Connection *connection, const Arguments *arguments, Error *error) {
    OWNED_MESSAGE Message *request = message_new(MESSAGE_SCALE);
    cJSON *replicas = cJSON_AddObjectToObject(request->header, "replicas");
    for (int i = 0; i < arguments->operand_count; i++) {
        const char *word = arguments->operands[i], *equals = strchr(word, '=');
        if (!equals) return refuse(error, "\"%.60s\" is not of the form ROLE=N, such as head=2", word);
        OWNED_TEXT char *name = must_format("%.*s", (int)(equals - word), word);
        int role = role_named(name, error), count;
        if (role < 0 || !parse_whole(equals + 1, name, 0, MAX_REPLICAS, &count, error)) return false;
        if (json_get(replicas, ROLES[role])) return refuse(error, "%s is given twice; keep one", ROLES[role]);
        json_set_number(replicas, ROLES[role], count);
    }
    OWNED_MESSAGE Message *answer = connection_request(connection, request, error);
    return answer != NULL;
}

bool command_scale(const Arguments *arguments, Error *error) {
    return with_connection(scale, arguments, error);
}
