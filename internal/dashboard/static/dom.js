// @ts-check
// Pages are built from nodes and never from HTML, so users' text stays text.

/** @typedef {Node | string | number | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...nodes(children));
  return node;
}

/** @param {Child[]} children @returns {(Node | string)[]} */
function nodes(children) {
  return children.filter((c) => c !== null && c !== undefined && c !== false).map((c) => (c instanceof Node ? c : String(c)));
}

/**
 * Makes parent hold children, touching only what differs, so that focus and selection survive a refresh.
 * @param {Node} parent
 * @param {...Child} children
 */
export function update(parent, ...children) {
  patch(parent, [...el("div", {}, ...children).childNodes]);
}

/** @param {Node} parent @param {ChildNode[]} wanted */
function patch(parent, wanted) {
  const present = [...parent.childNodes];
  for (const extra of present.slice(wanted.length)) extra.remove();
  wanted.forEach((node, i) => {
    const old = present[i];
    if (!old) parent.appendChild(node);
    else if (old.isEqualNode(node)) return;
    else if (old instanceof Element && old.cloneNode().isEqualNode(node.cloneNode())) patch(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
}

/**
 * @param {string[]} header
 * @param {Child[][]} rows A missing cell shows as a dash, never as zero.
 * @returns {HTMLElement}
 */
export function table(header, rows) {
  return el("div", { class: "scroll" }, el("table", {},
    el("thead", {}, el("tr", {}, ...header.map((title) => el("th", { scope: "col" }, title)))),
    el("tbody", {}, ...rows.map((cells) => el("tr", {}, ...cells.map((c) => el("td", {}, c || c === 0 ? c : el("span", { class: "faint" }, "–"))))))));
}

/** @param {string} title @param {...Child} content @returns {HTMLElement} */
export function card(title, ...content) {
  return el("section", { class: "card" }, el("h2", {}, title), ...content);
}

/** @param {string} state @returns {HTMLElement} */
export function badge(state) {
  return el("span", { class: "badge", "data-state": state }, state);
}

/** @param {string} text @returns {HTMLElement} */
export function problem(text) {
  return el("p", { class: "problem", role: "alert" }, text);
}

/** @param {number} used @param {number} limit @returns {HTMLElement} */
export function meter(used, limit) {
  return el("progress", { value: String(used), max: String(limit || 1), "aria-label": `${used} of ${limit}` });
}

/**
 * A drop-down whose choice is kept in the address, so that the page can be bookmarked.
 * @param {string} label
 * @param {string} key
 * @param {() => void} changed
 * @returns {{node: HTMLElement, offer: (choices: string[][]) => void}}
 */
export function choice(label, key, changed) {
  const select = el("select", { name: key });
  select.addEventListener("change", () => {
    setParam(key, select.value);
    changed();
  });
  return {
    node: el("label", {}, label, select),
    offer(choices) {
      update(select, ...choices.map(([value = "", text]) => el("option", { value }, text ?? value)));
      if (choices.some(([value]) => value === param(key))) select.value = param(key);
    },
  };
}

/** @param {string} label @param {() => void} changed @returns {HTMLInputElement} */
export function searchBox(label, changed) {
  const input = el("input", { type: "search", placeholder: `${label}  ( / )`, "aria-label": label, value: param("q") });
  let timer = 0;
  input.addEventListener("input", () => {
    setParam("q", input.value);
    clearTimeout(timer);
    timer = setTimeout(changed, 250);
  });
  return input;
}

/** @param {string} key @returns {string} */
export function param(key) {
  return new URLSearchParams(location.search).get(key) ?? "";
}

/** @param {string} key @param {string} value */
export function setParam(key, value) {
  const url = new URL(location.href);
  if (value) url.searchParams.set(key, value);
  else url.searchParams.delete(key);
  history.replaceState(null, "", url);
}
