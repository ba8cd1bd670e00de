// Reading pages of jobs and batches from the daemon.

import { queryOf } from "../base/address.js";
import { json } from "../base/api.js";

/** A card of the gallery is for a job, or for a batch, whose id is such as b3. */
export const isBatch = (id) => typeof id === "string";

/**
 * Reads up to `limit` jobs. One answer may hold fewer, as a search reads for a bounded time and long prompts fill it.
 * @param {Record<string, unknown>} query as for v1/jobs
 * @param {number} limit
 * @param {AbortSignal} [signal]
 */
export async function readJobs(query, limit, signal) {
  const isSearch = query.search || query.task || query.model || query.one_per_batch || query.state?.includes(",");
  const jobs = [];
  for (let { after } = query; ; ) {
    const page = await json(`v1/jobs?${queryOf({ ...query, after, limit: limit - jobs.length })}`, { signal });
    jobs.push(...page.jobs);
    after = isSearch ? page.next : page.jobs.at(-1)?.id;
    if (!after || jobs.length >= limit) return { ...page, jobs, after };
  }
}

/**
 * @param {string | undefined} before
 * @param {number} limit
 * @param {AbortSignal} signal
 */
export async function readBatches(before, limit, signal) {
  const { batches } = await json(`v1/batches?${queryOf({ before, limit: limit + 1 })}`, { signal });
  return { batches: batches.slice(0, limit), after: batches.length > limit && batches[limit - 1].id };
}

/** @param {Record<string, number>} counts of a batch's jobs, by state */
export const totalOf = (counts) => counts.queued + counts.running + counts.done + counts.failed + counts.cancelled;
