// @ts-check
import { address, jobAddress, json, messageOf, pollTarget } from "./api.js";
import { choice, el, param, problem, searchBox, setParam, table, update } from "./dom.js";
import { duration, elapsed, finalStates, pairs, stateOf } from "./format.js";

const pageSize = 100;

/** @param {HTMLElement} main */
export async function listPage(main) {
  document.title = "Jobs · stint";
  /** @type {Map<string, {jobs: import("./api.js").Status[], waiting: boolean, error?: string}>} */
  const answers = new Map();
  /** @type {(() => void)[]} */
  let restarts = [];
  const refresh = () => {
    draw();
    for (const restart of restarts) restart();
  };
  const limit = () => Number(param("limit")) || pageSize;
  const state = choice("State", "state", refresh);
  state.offer([["", "all"], ["queued,held,starting,running", "not ended"], ...["queued", "held", "starting", "running", ...finalStates].map((s) => [s])]);
  const target = choice("Target", "target", refresh);
  const notes = el("div", { "aria-live": "polite" });
  const list = el("section", { class: "card flush" });
  const more = el("button", { type: "button", class: "more", hidden: "" }, "Show older jobs");
  more.addEventListener("click", () => {
    setParam("limit", String(limit() + 2 * pageSize));
    refresh();
  });
  main.append(el("div", { class: "title" }, el("h1", {}, "Jobs"),
    el("div", { class: "controls" }, searchBox("Name, ID, queue or label", refresh), state.node, target.node)), notes, list, more);

  function draw() {
    const shown = [...answers].filter(([name]) => !param("target") || name === param("target"));
    const jobs = shown.flatMap(([, answer]) => answer.jobs).sort((a, b) => Date.parse(b.createdAt) - Date.parse(a.createdAt));
    update(notes, ...shown.map(([name, { waiting, error }]) =>
      error ? problem(`${name}: ${error}`) : waiting && el("p", { class: "faint" }, `Waiting for ${name}…`)));
    more.hidden = jobs.length < limit();
    if (!jobs.length) {
      update(list, el("p", { class: "empty" }, location.search ? "No job matches." : "No jobs yet. Start one with: stint run -- python train.py"));
      return;
    }
    update(list, table(["Name", "ID", "State", "Target", "Queue", "GPUs", "Exit", "Time", "Created", "Labels"], jobs.slice(0, limit()).map((job) => [
      el("a", { href: jobAddress(job), class: "name" }, job.name || job.id), el("code", {}, job.id), stateOf(job),
      job.kind === "job" ? job.target : `${job.target} · ${job.kind}`, job.queue, job.gpus, job.exitCode, elapsed(job),
      `${duration(Date.now() - Date.parse(job.createdAt))} ago`, pairs(job.labels),
    ])));
  }

  try {
    /** @type {import("./api.js").Target[]} */
    const targets = await json("/api/targets");
    target.offer([["", "all"], ...targets.map((t) => [t.name])]);
    restarts = targets.map((t) => pollTarget(t, () => address("jobs", { q: param("q"), state: param("state"), limit: String(limit()) }), (answer) => {
      const before = answers.get(t.name);
      if (answer.pending && before && !before.waiting) return;
      /** @type {import("./api.js").Status[]} */
      const jobs = answer.items ?? (answer.error ? (before?.jobs ?? []) : []);
      const outage = jobs.find((job) => job.unconfirmed && !job.unconfirmed.permanent)?.unconfirmed?.message;
      answers.set(t.name, { jobs, waiting: Boolean(answer.pending), error: answer.error ?? outage });
      draw();
    }));
  } catch (error) {
    update(notes, problem(messageOf(error)));
  }
}
