// @ts-check
import { jobAddress, json, messageOf, pollTarget } from "./api.js";
import { card, el, meter, problem, table, update } from "./dom.js";
import { figure, size } from "./format.js";

/**
 * @typedef {{name: string, share?: string, running: number, waiting: number, note?: string,
 *   quotas: {resource: string, used: number, limit: number | null}[] | null}} Queue
 * @typedef {{name: string, state: string, gpuType?: string, gpus: number, gpusBusy: number | null,
 *   holders: {job?: string, name: string, gpus: number}[] | null}} Machine
 */

/** @param {HTMLElement} main */
export async function capacityPage(main) {
  document.title = "Queues and nodes · stint";
  main.append(el("div", { class: "title" }, el("h1", {}, "Queues and nodes")));
  try {
    for (const target of await json("/api/targets")) {
      main.append(part(target, "queues", queueTable), part(target, "nodes", (nodes) => nodeTable(target.name, nodes)));
    }
  } catch (error) {
    main.append(problem(messageOf(error)));
  }
}

/** @param {import("./api.js").Target} target @param {string} what @param {(items: any[]) => HTMLElement} draw @returns {HTMLElement} */
function part(target, what, draw) {
  const node = el("div");
  const title = `${target.name}: ${what}`;
  pollTarget(target, () => what, ({ items, pending, error }) => {
    if (!pending) update(node, error ? card(title, problem(error)) : Boolean(items?.length) && card(title, draw(items ?? [])));
    else if (!node.firstChild) update(node, el("p", { class: "faint" }, `Waiting for the ${what} of ${target.name}…`));
  });
  return node;
}

/** @param {Queue[]} queues @returns {HTMLElement} */
function queueTable(queues) {
  return table(["Queue", "Share", "Running", "Waiting", "Use of quota", "Note"], queues.map((queue) => [
    queue.name, queue.share, queue.running, queue.waiting,
    el("div", { class: "quotas" }, ...(queue.quotas ?? []).map(({ resource, used, limit }) => {
      const format = resource === "memory" ? size : figure;
      return el("div", {}, el("span", { class: "faint" }, resource), ` ${format(used)}`, limit !== null && ` of ${format(limit)}`, limit !== null && meter(used, limit));
    })),
    queue.note,
  ]));
}

/** @param {string} target @param {Machine[]} nodes @returns {HTMLElement} */
function nodeTable(target, nodes) {
  return table(["Node", "State", "GPU type", "GPUs", "Busy", "Free", "Held by"], nodes.map((node) => [
    node.name, node.state, node.gpuType, node.gpus,
    node.gpusBusy !== null && el("span", {}, node.gpusBusy, el("span", { class: "beside" }, meter(node.gpusBusy, node.gpus))),
    node.gpusBusy !== null && Math.max(node.gpus - node.gpusBusy, 0),
    Boolean(node.holders?.length) && el("div", {}, ...(node.holders ?? []).map((holder) => el("div", {},
      holder.job ? el("a", { href: jobAddress({ target, id: holder.job, namespace: "" }) }, holder.name || holder.job) : holder.name,
      el("span", { class: "faint beside" }, `${holder.gpus} GPU${holder.gpus === 1 ? "" : "s"}`)))),
  ]));
}
