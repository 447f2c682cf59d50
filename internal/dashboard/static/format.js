// @ts-check
import { badge, el } from "./dom.js";

export const finalStates = ["succeeded", "failed", "cancelled", "skipped", "unknown"];

/** @param {number} milliseconds @returns {string} */
export function duration(milliseconds) {
  const s = Math.max(0, Math.floor(milliseconds / 1000));
  if (s < 60) return `${s}s`;
  if (s < 3600) return `${Math.floor(s / 60)}m ${s % 60}s`;
  if (s < 86400) return `${Math.floor(s / 3600)}h ${Math.floor(s / 60) % 60}m`;
  return `${Math.floor(s / 86400)}d ${Math.floor(s / 3600) % 24}h`;
}

/** @param {import("./api.js").Outcome} run @returns {string} */
export function elapsed(run) {
  return run.startedAt ? duration((run.finishedAt ? Date.parse(run.finishedAt) : Date.now()) - Date.parse(run.startedAt)) : "";
}

/** @param {string | null} time @returns {string} */
export function moment(time) {
  return time ? new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" }) : "";
}

/** @param {number} bytes @returns {string} */
export function size(bytes) {
  const unit = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return unit ? `${(bytes / 1024 ** unit).toFixed(1)} ${"KMGT"[unit - 1]}iB` : `${bytes} B`;
}

/** @param {number | undefined} value @returns {string} */
export function figure(value) {
  if (value === undefined) return "";
  return String(Number.isSafeInteger(value) ? value : Number(value.toPrecision(5)));
}

/** @param {Record<string, string> | undefined} map @returns {string} */
export function pairs(map) {
  return Object.entries(map ?? {}).map(([key, value]) => `${key}=${value}`).join("  ");
}

/** @param {import("./api.js").Status} job @returns {HTMLElement} The state, with the reason or a sweep's counts. */
export function stateOf(job) {
  const counts = Object.entries(job.sweep?.counts ?? {}).filter(([, n]) => n).map(([state, n]) => `${n} ${state}`).join(", ");
  const reason = job.state === "failed" && job.reason !== "Error" && job.reason;
  return el("span", {}, badge(job.state), (counts || reason) && el("span", { class: "faint beside" }, counts || reason),
    job.unconfirmed && el("span", { class: "faint beside", title: job.unconfirmed.message }, "not confirmed"));
}
