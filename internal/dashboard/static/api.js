// @ts-check

/**
 * @typedef {{name: string, backend: string, default: boolean, implicit: boolean}} Target
 * @typedef {{name: string, rank: number, state: string, reason?: string, node: string, exitCode: number | null, gpus?: string[]}} Replica
 * @typedef {{state: string, reason?: string, message?: string, exitCode: number | null, startedAt: string | null, finishedAt: string | null}} Outcome
 * @typedef {Outcome & {id: string, name: string, target: string, kind: string, namespace: string, queue: string, priority: number,
 *   attempt: number, createdAt: string, gpus?: number, foreign?: boolean, labels: Record<string, string>, replicas: Replica[],
 *   params?: Record<string, string>, metrics?: Record<string, number>, metricRanges?: Record<string, {min: number, max: number}>,
 *   sweep?: {total: number, counts: Record<string, number>}, unconfirmed?: {message: string, permanent?: boolean},
 *   attempts?: (Outcome & {number: number})[], events?: {time: string, reason: string, message?: string}[], warnings?: string[],
 *   environment?: {python?: string, packages?: Record<string, string>, host?: string, image?: string, commit?: string},
 *   code?: {commit?: string, dirty?: boolean}, links?: {name: string, url: string}[], model?: {name: string, version: string}}} Status
 */

/** @param {string} path @param {Record<string, string>} query @returns {string} */
export function address(path, query = {}) {
  const text = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return text ? `${path}?${text}` : path;
}

/** @param {Pick<Status, "target" | "id" | "namespace">} job @returns {string} */
export function jobAddress(job) {
  return address(`/jobs/${encodeURIComponent(job.target)}/${encodeURIComponent(job.id)}`, { namespace: job.namespace });
}

/** @param {string} url @param {RequestInit} options @returns {Promise<Response>} */
export async function request(url, options = {}) {
  const response = await fetch(url, options).catch((error) => {
    throw options.signal?.aborted ? error : new Error("stint ui is not answering: is it still running?");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** @param {string} url @param {RequestInit} options @returns {Promise<any>} */
export async function json(url, options = {}) {
  return (await request(url, options)).json();
}

/** @param {unknown} error @returns {string} */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * Runs step now and again after each rest, while the page is in view, until it returns false.
 * @param {number} seconds
 * @param {(signal: AbortSignal) => Promise<boolean | void>} step
 * @param {(message: string) => void} failed
 * @returns {() => void} Starts over at once.
 */
export function poll(seconds, step, failed) {
  let running = new AbortController();
  const restart = async () => {
    running.abort();
    running = new AbortController();
    const { signal } = running;
    for (let first = true; !signal.aborted; first = false) {
      try {
        if ((first || !document.hidden) && (await step(signal)) === false) return;
      } catch (error) {
        if (!signal.aborted) failed(messageOf(error));
      }
      await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    }
  };
  restart();
  return restart;
}

/**
 * Keeps asking one target, and reports each answer. An implicit target that is not set up here is dropped in silence.
 * @param {Target} target
 * @param {() => string} path What follows the target in the address.
 * @param {(answer: {items?: any[], pending?: boolean, error?: string}) => void} report
 * @returns {() => void} Starts over at once.
 */
export function pollTarget(target, path, report) {
  const seconds = target.backend === "local" ? 1.5 : target.backend === "kubernetes" ? 3 : 10;
  return poll(seconds, async (signal) => {
    const ask = () => json(`/api/targets/${encodeURIComponent(target.name)}/${path()}`, { signal });
    let answer = await ask();
    while (answer.pending) {
      report(answer);
      await new Promise((resolve) => setTimeout(resolve, 1000));
      answer = await ask();
    }
    const absent = Boolean(answer.error) && target.implicit && !target.default;
    report(absent ? {} : answer);
    return !absent;
  }, (error) => report({ error }));
}
