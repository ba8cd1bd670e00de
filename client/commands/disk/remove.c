// `latent remove`: removes jobs by their ids, their state or their age. The daemon selects them.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "client/commands/commands.h"
#include "client/connection/connection.h"
#include "proto/util/units.h"

static void add_user_text(cJSON *list, const char *text, size_t length) {
    OWNED_TEXT char *valid = utf8_repair(text, length, NULL);
    cJSON_AddItemToArray(list, cJSON_CreateString(valid));
}

// `states` has commas between them, and may be NULL.
static Message *make_request(const Arguments *arguments, const char *states, Error *error) {
    const char *age = arguments->options[OPTION_OLDER_THAN];
    double seconds = 0;
    if (age && parse_retention_seconds(age, "--older-than", &seconds, error) && isinf(seconds))
        refuse(error, "--older-than must be a time with its unit, such as 30d");
    if (error->kind != ERROR_NONE) return NULL;
    Message *request = message_new(MESSAGE_REMOVE);
    if (age) message_set_number(request, "older_than", seconds);
    cJSON *list = states ? cJSON_AddArrayToObject(request->header, "states") : NULL;
    for (const char *state = states, *end; state; state = *end ? end + 1 : NULL) {
        end = strchrnul(state, ',');
        add_user_text(list, state, (size_t)(end - state));
    }
    if (arguments->options[OPTION_FORCE]) cJSON_AddTrueToObject(request->header, "uncollected");
    if (arguments->options[OPTION_DRY_RUN]) cJSON_AddTrueToObject(request->header, "dry_run");
    return request;
}

static void report(const Arguments *arguments, const cJSON *answer) {
    int64_t count = json_whole(answer, "changed"), kept = json_whole(answer, "uncollected");
    double freed = json_number(answer, "freed", 0);
    OWNED_TEXT char *size = size_text(freed), *results = freed > 0 ? must_format(", with %s of results", size) : NULL;
    fprintf(stderr, "%s %" PRId64 " job%s%s\n", arguments->options[OPTION_DRY_RUN] ? "would remove" : "removed", count,
            plural((double)count), results ? results : "");
    if (kept > 0)
        fprintf(stderr,
                "kept %" PRId64 " job%s whose results nobody has collected; `latent remove` takes such jobs by their "
                "ids, or with --force\n",
                kept, plural((double)kept));
}

static bool send_request(const Arguments *arguments, Message *request, Error *error) {
    Connection connection;
    OWNED_MESSAGE Message *answer =
        connection_open_running(&connection, arguments, error) ? connection_request(&connection, request, error) : NULL;
    connection_close(&connection);
    if (answer && !arguments->options[OPTION_QUIET]) report(arguments, answer->header);
    return answer != NULL;
}

bool command_remove(const Arguments *arguments, Error *error) {
    const char *const *options = arguments->options;
    bool selects = options[OPTION_STATUS] || options[OPTION_OLDER_THAN];
    if (!selects && arguments->operand_count == 0)
        return refuse(error, "say which jobs to remove: by their ids, --status or --older-than");
    if (!selects && options[OPTION_FORCE])
        return refuse(error, "--force is for --status and --older-than; a running job must be cancelled first");
    OWNED_MESSAGE Message *request = make_request(arguments, options[OPTION_STATUS], error);
    if (!request) return false;
    cJSON *ids = arguments->operand_count > 0 ? cJSON_AddArrayToObject(request->header, "ids") : NULL;
    for (int i = 0; i < arguments->operand_count; i++)
        add_user_text(ids, arguments->operands[i], strlen(arguments->operands[i]));
    return send_request(arguments, request, error);
}

bool remove_collected(const Arguments *arguments, Error *error) {
    OWNED_MESSAGE Message *request = make_request(arguments, "done", error);
    return request && send_request(arguments, request, error);
}
