#include "client/connection/job_pager.h"

bool job_pager_next(JobPager *pager, Error *error) {
    if (pager->jobs && pager->jobs->child)
        json_set_copy(pager->request->header, "after", json_get(pager->jobs->child->prev, "id"));
    json_free(&pager->jobs);
    message_free(&pager->answer);
    pager->answer = connection_request(pager->connection, pager->request, error);
    if (pager->answer) pager->jobs = message_json(pager->answer, "jobs");
    return pager->jobs && pager->jobs->child;
}

bool job_pager_rewind(JobPager *pager, Error *error) {
    if (!json_get(pager->request->header, "after")) return pager->jobs && pager->jobs->child;
    cJSON_DeleteItemFromObjectCaseSensitive(pager->request->header, "after");
    json_free(&pager->jobs);
    return job_pager_next(pager, error);
}

void job_pager_release(JobPager *pager) {
    message_free(&pager->request);
    message_free(&pager->answer);
    json_free(&pager->jobs);
}
