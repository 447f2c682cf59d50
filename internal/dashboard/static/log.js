// @ts-check
import { json, messageOf, request } from "./api.js";
import { choice, el, param, searchBox, update } from "./dom.js";

const mostLines = 2000;
const longestLine = 4000;

/** Returns a line as a terminal would leave it: the last redraw, without colours. @param {string} line @returns {string} */
function plain(line) {
  const drawn = line.replace(/\r+$/, "");
  // biome-ignore lint/suspicious/noControlCharactersInRegex: a colour starts with one
  return drawn.slice(drawn.lastIndexOf("\r") + 1).replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").slice(0, longestLine);
}

/** @param {string} line @param {...import("./dom.js").Child} before @returns {HTMLElement} */
function lineNode(line, ...before) {
  const level = /\b(ERROR|FATAL|CRITICAL|Traceback|\w*(Error|Exception):)/.test(line) ? "error" : /\b(WARN|\w*Warning:)/.test(line) ? "warning" : "";
  return el("div", { class: level }, ...before, plain(line) || " ");
}

/**
 * The live end of the log or, while there is a search, the lines of the whole log that match.
 * @param {import("./job.js").Route} route
 * @returns {{node: HTMLElement, describe: (job: import("./api.js").Status) => void}}
 */
export function logCard(route) {
  const lines = el("div", { class: "log", tabindex: "0", role: "log", "aria-label": "The job's output", "aria-live": "off" });
  const note = el("p", { class: "faint", "aria-live": "polite" });
  const save = el("a", { class: "button", download: "" }, "Download");
  const replica = choice("Rank", "replica", show);
  const attempt = choice("Attempt", "attempt", show);
  const node = el("section", { class: "card", hidden: "" },
    el("div", { class: "title" }, el("h2", {}, "Log"), el("div", { class: "controls" }, searchBox("Search the whole log", show), replica.node, attempt.node, save)), lines, note);
  let reading = new AbortController();

  async function show() {
    reading.abort();
    reading = new AbortController();
    const { signal } = reading;
    const query = { replica: param("replica"), attempt: param("attempt") };
    save.href = route("/log", { ...query, all: "1" });
    lines.replaceChildren();
    try {
      await (param("q") ? search(query, signal) : follow(query, signal));
    } catch (error) {
      if (!signal.aborted) update(note, `The log stopped: ${messageOf(error)}`);
    }
  }

  /** @param {Record<string, string>} query @param {AbortSignal} signal */
  async function search(query, signal) {
    update(note, "Searching…");
    /** @type {{total: number, lines: {number: number, text: string}[]}} */
    const found = await json(route("/search", { ...query, q: param("q") }), { signal });
    lines.append(...found.lines.map((line) => lineNode(line.text, el("span", { class: "number" }, line.number))));
    update(note, `${found.total} matching line${found.total === 1 ? "" : "s"}`, found.total > found.lines.length && `; the first ${found.lines.length} are shown`);
  }

  /** @param {Record<string, string>} query @param {AbortSignal} signal */
  async function follow(query, signal) {
    update(note, "Following the output.");
    const { body } = await request(route("/log", query), { signal });
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    /** @type {string[]} */
    let fresh = [];
    let open = "";
    let timer = 0;
    const openNode = el("div");
    lines.append(openNode);
    // Drawing is batched, so that a job that prints fast cannot freeze the page.
    const draw = () => {
      timer = 0;
      if (signal.aborted) return;
      const atEnd = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 40;
      openNode.before(...fresh.map((line) => lineNode(line)));
      openNode.textContent = plain(open);
      fresh = [];
      while (lines.childElementCount > mostLines) lines.firstElementChild?.remove();
      if (atEnd) lines.scrollTop = lines.scrollHeight;
    };
    for (let chunk = await reader?.read(); chunk && !chunk.done; chunk = await reader?.read()) {
      const parts = (open + chunk.value).split("\n");
      open = (parts.pop() ?? "").slice(-4 * longestLine);
      fresh = fresh.concat(parts).slice(-mostLines);
      if (!timer) timer = setTimeout(draw, 100);
    }
    draw();
    update(note, lines.childElementCount > 1 || open ? "The end of the output. A search covers all of it." : "There is no output.");
  }

  return {
    node,
    describe(job) {
      replica.offer([["", "all"], ...job.replicas.map((r) => [r.name, `${r.rank} (${r.name})`])]);
      attempt.offer([["", "latest"], ...(job.attempts ?? []).map((a) => [String(a.number)])]);
      replica.node.hidden = job.replicas.length < 2;
      attempt.node.hidden = job.attempt < 2;
      if (node.hidden && !job.sweep) {
        node.hidden = false;
        show();
      }
    },
  };
}
