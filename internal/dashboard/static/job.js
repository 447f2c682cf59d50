// @ts-check
import { address, jobAddress, json, messageOf, poll } from "./api.js";
import { chartPanel } from "./charts.js";
import { badge, card, choice, el, param, problem, table, update } from "./dom.js";
import { elapsed, figure, finalStates, moment, pairs, size, stateOf } from "./format.js";
import { logCard } from "./log.js";

/**
 * @typedef {import("./api.js").Status} Status
 * @typedef {{id: string, causes: {message: string, fix?: string, position?: number}[], firstFailure?: import("./api.js").Replica, lastLines?: string[]}} Why
 * @typedef {{metric: string, direction: "min" | "max", byLast?: boolean}} Ranking
 * @typedef {{status: Status, why?: Why, specYaml?: string, packages?: string, gpus?: string, trials?: Status[], metrics?: string[], ranking?: Ranking, title?: string,
 *   timeTable?: {title: string, header: string[], rows: string[][], notes?: string[]}}} Details
 * @typedef {(part?: string, query?: Record<string, string>) => string} Route
 */

/** Shows a job or a sweep. @param {HTMLElement} main @param {string} target @param {string} id */
export function jobPage(main, target, id) {
  /** @type {Route} */
  const route = (part = "", query = {}) =>
    address(`/api/targets/${encodeURIComponent(target)}/jobs/${encodeURIComponent(id)}${part}`, { namespace: param("namespace"), ...query });
  const [heading, trouble, summary, trials, files, history] = [el("div"), el("div"), el("div"), el("div"), el("div"), el("div")];
  const charts = chartPanel();
  const cancel = el("button", { type: "button", class: "danger", id: "cancel", hidden: "" }, "Cancel");
  const retry = el("button", { type: "button", id: "retry", hidden: "" }, "Retry");
  const rank = choice("Rank by", "metric", () => refresh());
  const log = logCard(route);
  const refused = el("div");
  const environment = environmentCard();
  rank.node.hidden = true;
  main.append(el("div", { class: "title" }, heading, el("div", { class: "controls" }, rank.node, cancel, retry)),
    refused, trouble, summary, charts.node, trials, log.node, files, environment.node, history);

  let turn = 0;
  const refresh = poll(2, async (signal) => {
    const query = { metric: param("metric") };
    /** @type {Details} */
    const details = await json(route("", query), { signal });
    const job = details.status;
    const ended = finalStates.includes(job.state);
    document.title = `${job.name} · ${job.state} · stint`;
    cancel.hidden = ended;
    retry.hidden = !ended || Boolean(job.foreign) || Boolean(job.sweep && job.state === "succeeded");
    rank.node.hidden = !details.metrics?.length;
    rank.offer(rankChoices(details));
    update(trouble);
    update(heading, el("h1", {}, job.name || job.id), el("p", { class: "under" }, stateOf(job), el("code", { class: "beside" }, job.id), sweepLink(job)));
    update(summary, whyCard(details), facts(job));
    environment.show(details);
    update(trials, trialCard(details));
    update(history, timeCard(details), ...historyCards(details));
    log.describe(job);
    if (job.startedAt) {
      charts.show(await json(route("/charts", query), { signal }));
      // Listing files is the dearest of these, and the least urgent.
      if (ended || turn++ % 5 === 0) update(files, await fileCard(route, job, signal));
    }
    return !ended;
  }, (message) => update(trouble, problem(message)));

  /** @param {HTMLButtonElement} button @param {string} action @param {(job: Status) => void} then */
  const act = async (button, action, then) => {
    button.disabled = true;
    try {
      then(await json(route(action), { method: "POST" }));
      update(refused);
    } catch (error) {
      update(refused, problem(messageOf(error)));
    }
    button.disabled = false;
  };
  cancel.addEventListener("click", () => confirm("Cancel this job? Its logs and results are kept.") && act(cancel, "/cancel", refresh));
  retry.addEventListener("click", () => act(retry, "/retry", (job) => location.assign(jobAddress(job))));
}

/** @param {Status} job @returns {HTMLElement | undefined} */
function sweepLink(job) {
  return job.params && el("a", { class: "beside", href: jobAddress({ ...job, id: job.id.split(".")[0] ?? "" }) }, "all trials");
}

/** @param {Details} details @returns {HTMLElement | false} */
function whyCard({ status, why }) {
  const causes = why?.causes ?? [];
  const first = why?.firstFailure;
  const message = status.state !== "succeeded" && !causes.some((c) => c.message.includes(status.message ?? "")) && status.message;
  return Boolean(causes.length || message || status.warnings?.length) && el("section", { class: "card why", "data-state": status.state },
    el("h2", {}, "Why"),
    message && el("p", {}, message),
    ...causes.map((cause) => el("p", {}, el("strong", {}, cause.message),
      Boolean(cause.position) && el("span", { class: "faint beside" }, `position ${cause.position} in the queue`), cause.fix && el("span", { class: "fix" }, `Next: ${cause.fix}`))),
    first && el("p", { class: "faint" }, `The last lines of rank ${first.rank} (${first.name}) of ${why.id}, which failed first:`),
    Boolean(why?.lastLines?.length) && el("pre", {}, why?.lastLines?.join("\n")),
    ...(status.warnings ?? []).map((warning) => el("p", {}, warning)));
}

/** @param {Status} job @returns {HTMLElement} */
function facts(job) {
  const links = (job.links ?? []).filter((link) => /^https?:\/\//.test(link.url));
  /** @type {[string, import("./dom.js").Child][]} */
  const all = [
    ["Target", job.namespace ? `${job.target} / ${job.namespace}` : job.target], ["Kind", job.kind !== "job" && job.kind],
    ["Queue", job.queue], ["Priority", job.priority || ""], ["GPUs", job.gpus], ["Created", moment(job.createdAt)], ["Time", elapsed(job)],
    ["Exit code", job.exitCode], ["Commit", job.code?.commit && job.code.commit.slice(0, 10) + (job.code.dirty ? " (dirty)" : "")],
    ["Parameters", pairs(job.params)], ["Labels", pairs(job.labels)], ["Model", job.model && `${job.model.name} version ${job.model.version}`],
    ["Links", links.length > 0 && el("span", { class: "links" }, ...links.map((link) => el("a", { href: link.url, rel: "noreferrer" }, link.name)))],
  ];
  return el("dl", { class: "card facts" }, ...all.filter(([, value]) => value || value === 0).map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value))));
}

/** @param {Details} details @returns {HTMLElement | undefined} */
function timeCard({ timeTable }) {
  return timeTable && card(timeTable.title, table(timeTable.header, timeTable.rows),
    ...(timeTable.notes ?? []).map((note) => el("p", { class: "faint" }, `Note: ${note}`)));
}

/** @returns {{node: HTMLElement, show: (details: Details) => void}} Its list of packages stays open through a refresh. */
function environmentCard() {
  const summary = el("dl", { class: "facts" });
  const all = el("details");
  const node = card("Environment", summary, all);
  node.hidden = true;
  return {
    node,
    show({ status: { environment: env = {} }, packages, gpus }) {
      const known = [["Python", env.python], ["Packages", packages], ["GPUs", gpus], ["Host", env.host], ["Image", env.image]].filter(([, value]) => value);
      const versions = Object.entries(env.packages ?? {}).map(([name, version]) => `${name}==${version}`);
      node.hidden = known.length === 0;
      all.hidden = versions.length === 0;
      update(summary, ...known.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value))));
      update(all, el("summary", {}, `All packages (${versions.length})`), el("pre", { tabindex: "0" }, versions.join("\n")));
    },
  };
}

/** @param {Details} details @returns {string[][]} Each curve in each direction, after the present choice. */
function rankChoices({ metrics = [], ranking }) {
  const all = metrics.flatMap((name) => [[`${name}:min`, `lowest ${name}`], [`${name}:max`, `highest ${name}`]]);
  const present = all.find(([value]) => value === `${ranking?.metric}:${ranking?.direction}`) ?? ["", "not ranked"];
  return [present, ...all.filter((other) => other !== present)];
}

/** @param {Status} trial @param {string} name @returns {string} */
function lastValue(trial, name) {
  return figure(trial.metrics?.[name]) || (trial.metricRanges?.[name] ? "diverged" : "");
}

/** @param {Details} details @returns {HTMLElement | undefined} */
function trialCard({ status, trials, metrics = [], ranking, title = "" }) {
  if (!trials?.length) return undefined;
  const keys = Object.keys(trials[0]?.params ?? {});
  const columns = [...new Set(ranking ? [ranking.metric, ...metrics] : metrics)].slice(0, 6);
  const best = ranking && !ranking.byLast ? [ranking] : [];
  const total = status.sweep?.total ?? 0;
  return card(title,
    table(["Trial", "State", ...keys, ...best.map(({ metric }) => `best ${metric}`), ...columns.map((name) => `last ${name}`), "Exit", "Time"], trials.map((trial) => [
      el("a", { href: jobAddress(trial) }, el("code", {}, trial.id)), stateOf(trial), ...keys.map((key) => trial.params?.[key]),
      ...best.map(({ metric, direction }) => figure(trial.metricRanges?.[metric]?.[direction])),
      ...columns.map((name) => lastValue(trial, name)), trial.exitCode, elapsed(trial),
    ])),
    total > trials.length && el("p", { class: "faint" }, `The first ${trials.length} of ${total}; stint get ${status.id} lists them all.`));
}

/** @param {Route} route @param {Status} job @param {AbortSignal} signal @returns {Promise<HTMLElement | false>} */
async function fileCard(route, job, signal) {
  try {
    /** @type {{total: number, files: {path: string, size: number, modTime: string, link?: string}[]}} */
    const { total, files } = await json(route("/files"), { signal });
    return total > 0 && card("Results", table(["File", "Size", "Changed"], files.map((file) => [
      file.link ? `${file.path} → ${file.link}` : el("a", { href: route("/file", { path: file.path }), download: "" }, file.path), size(file.size), moment(file.modTime),
    ])), total > files.length && el("p", { class: "faint" }, `The first ${files.length} of ${total}; stint pull ${job.id} fetches them all.`));
  } catch (error) {
    if (signal.aborted) throw error;
    return card("Results", el("p", { class: "faint" }, messageOf(error)));
  }
}

/** @param {Details} details @returns {import("./dom.js").Child[]} */
function historyCards({ status: job, specYaml }) {
  return [
    el("div", { class: "pair" },
      job.attempts && card("Attempts", table(["Attempt", "State", "Reason", "Exit", "Started", "Time"],
        job.attempts.map((a) => [a.number, badge(a.state), a.reason, a.exitCode, moment(a.startedAt), elapsed(a)]))),
      job.replicas.length > 0 && card("Replicas", table(["Name", "Rank", "State", "Reason", "Exit", "Node", "GPUs"],
        job.replicas.map((r) => [r.name, r.rank, badge(r.state), r.reason, r.exitCode, r.node, r.gpus?.join(", ")])))),
    el("div", { class: "pair" },
      job.events && card("Events", table(["Time", "Reason", "Message"], job.events.map((e) => [moment(e.time), e.reason, e.message]))),
      specYaml && card("Spec", el("pre", { tabindex: "0" }, specYaml))),
  ];
}
