#include "daemon/cluster/disk_surveys.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/disk_scan.h"

enum { MAX_SURVEYS = 64, MEASURE_SECONDS = 10, PRUNE_SECONDS = 60, FRESH_SECONDS = 30 };

typedef struct Survey {
    cJSON *kinds;
    char *model;
    SurveyDone *done;
    void *context;
    int number;
    cJSON *answers; // the rows of each node by its name, or null until it has answered
    TAILQ_ENTRY(Survey) in_list;
} Survey;

static bool has_all_answers(const Survey *survey) {
    const cJSON *answer;
    cJSON_ArrayForEach (answer, survey->answers)
        if (cJSON_IsNull(answer)) return false;
    return true;
}

static cJSON *gather(const Survey *survey) {
    cJSON *usage = cJSON_CreateArray();
    const cJSON *answer, *row;
    cJSON_ArrayForEach (answer, survey->answers) {
        cJSON_ArrayForEach (row, answer) {
            cJSON *named = cJSON_CreateObject();
            json_set_text(named, "node", answer->string);
            json_merge(named, row);
            cJSON_AddItemToArray(usage, named);
        }
    }
    return usage;
}

static void begin_first(DiskSurveys *surveys);

static void finish_if_answered(DiskSurveys *surveys) {
    Survey *survey = TAILQ_FIRST(&surveys->queue);
    if (!has_all_answers(survey)) return;
    uv_timer_stop(&surveys->deadline);
    OWNED_JSON cJSON *usage = gather(survey);
    if (!survey->kinds && !survey->model) {
        cJSON_Delete(surveys->latest);
        surveys->latest = cJSON_Duplicate(usage, true);
        surveys->measured_at = now_seconds();
    }
    if (survey->done) survey->done(survey->context, usage);
    TAILQ_REMOVE(&surveys->queue, survey, in_list);
    cJSON_Delete(survey->kinds);
    cJSON_Delete(survey->answers);
    free(survey->model);
    free(survey);
    if (--surveys->count > 0) begin_first(surveys);
}

static void on_scanned(void *context, cJSON *usage) {
    DiskSurveys *surveys = context;
    cJSON_ReplaceItemInObjectCaseSensitive(TAILQ_FIRST(&surveys->queue)->answers, LOCAL_NODE,
                                           cJSON_Duplicate(usage, true));
    finish_if_answered(surveys);
}

// The coordinator's own scan cannot be abandoned, so it is always waited for.
static void on_deadline(uv_timer_t *timer) {
    DiskSurveys *surveys = timer->data;
    cJSON *answers = TAILQ_FIRST(&surveys->queue)->answers;
    for (cJSON *answer = answers->child->next, *next; answer; answer = next) {
        next = answer->next;
        if (!cJSON_IsNull(answer)) continue;
        cJSON *rows = cJSON_CreateArray(), *row = cJSON_CreateObject();
        json_set_text(row, "error", "it did not answer in time");
        cJSON_AddItemToArray(rows, row);
        cJSON_ReplaceItemInObjectCaseSensitive(answers, answer->string, rows);
    }
    finish_if_answered(surveys);
}

static void ask_nodes(DiskSurveys *surveys, Survey *survey) {
    OWNED_MESSAGE Message *request = message_new(MESSAGE_DISK);
    message_set_number(request, "survey", survey->number);
    json_set_copy(request->header, "prune", survey->kinds);
    const Node *node;
    TAILQ_FOREACH (node, &surveys->cluster->nodes, in_list)
        if (!node_is_local(node) && link_reply(&node->peer, request))
            cJSON_AddNullToObject(survey->answers, node->name);
    uv_timer_start(&surveys->deadline, on_deadline, 1000 * (uint64_t)(survey->kinds ? PRUNE_SECONDS : MEASURE_SECONDS),
                   0);
}

static void begin_first(DiskSurveys *surveys) {
    Survey *survey = TAILQ_FIRST(&surveys->queue);
    const Supervisor *supervisor = surveys->cluster->supervisor;
    cJSON_AddNullToObject(survey->answers, LOCAL_NODE);
    if (!survey->model && !surveys->is_stopped) ask_nodes(surveys, survey);
    disk_scan_start(surveys->deadline.loop,
                    (DiskScan){supervisor->config->models, surveys->state_folder,
                               json_lists(survey->kinds, "converted"), survey->model, on_scanned, surveys});
}

bool disk_survey_start(DiskSurveys *surveys, const cJSON *kinds, const char *model, SurveyDone *done, void *context,
                       Error *error) {
    if (surveys->count == MAX_SURVEYS)
        return fault(error, "the daemon has its limit of %d requests about its disks; try again", MAX_SURVEYS);
    Survey *survey = must_alloc(sizeof *survey);
    *survey = (Survey){cJSON_Duplicate(kinds, true), model ? must_copy(model) : NULL, done, context,
                       ++surveys->last_number,       .answers = cJSON_CreateObject()};
    TAILQ_INSERT_TAIL(&surveys->queue, survey, in_list);
    if (++surveys->count == 1) begin_first(surveys);
    return true;
}

const cJSON *disk_surveys_latest(DiskSurveys *surveys) {
    if (surveys->count == 0 && (!surveys->latest || now_seconds() - surveys->measured_at > FRESH_SECONDS))
        disk_survey_start(surveys, NULL, NULL, NULL, NULL, &(Error){0});
    return surveys->latest;
}

// Only the known members of known rows are taken, since a kind becomes the label of a metric.
static cJSON *known_rows(const cJSON *usage) {
    static const char *const kinds[] = {"models", "converted", "fetched"};
    static const char *const numbers[] = {"bytes", "prunable", "free"}, *const texts[] = {"kind", "path", "error"};
    cJSON *rows = cJSON_CreateArray();
    for (int kind = 0; kind < COUNT_OF(kinds); kind++) {
        const cJSON *given;
        cJSON_ArrayForEach (given, usage)
            if (json_text_is(given, "kind", kinds[kind])) break;
        if (!given) continue;
        cJSON *row = cJSON_CreateObject();
        for (int i = 0; i < COUNT_OF(texts); i++) json_set_text(row, texts[i], json_text(given, texts[i], NULL));
        for (int i = 0; i < COUNT_OF(numbers); i++)
            if (json_get(given, numbers[i])) json_set_number(row, numbers[i], (double)json_whole(given, numbers[i]));
        cJSON_AddItemToArray(rows, row);
    }
    return rows;
}

void disk_surveys_handle_answer(DiskSurveys *surveys, const Node *node, const cJSON *header) {
    Survey *survey = TAILQ_FIRST(&surveys->queue);
    if (!survey || survey->number != json_int(header, "survey", 0) ||
        !cJSON_IsNull(cJSON_GetObjectItemCaseSensitive(survey->answers, node->name)))
        return;
    cJSON_ReplaceItemInObjectCaseSensitive(survey->answers, node->name, known_rows(json_get(header, "usage")));
    finish_if_answered(surveys);
}

void disk_surveys_init(DiskSurveys *surveys, uv_loop_t *loop) {
    TAILQ_INIT(&surveys->queue);
    uv_timer_init(loop, &surveys->deadline);
    surveys->deadline.data = surveys;
}

void disk_surveys_stop(DiskSurveys *surveys) {
    surveys->is_stopped = true;
    if (surveys->count > 0) on_deadline(&surveys->deadline);
}

void disk_surveys_release(DiskSurveys *surveys) {
    json_free(&surveys->latest);
}
