// @ts-check
import { el, update } from "./dom.js";
import { figure } from "./format.js";

/**
 * @typedef {{name: string, latest: string, x: number[], y: number[]}} Line
 * @typedef {{title: string, across: string, svg: string, lines: Line[], span: {left: number, right: number, from: number, to: number}}} Chart
 */

/**
 * Shows charts. Under the pointer, a chart's legend gives the values there in place of the latest.
 * @returns {{node: HTMLElement, show: (charts: Chart[]) => void}}
 */
export function chartPanel() {
  const node = el("div", { class: "charts" });
  /** @type {Chart[]} */
  let charts = [];
  /** @type {{title: string, fraction: number} | undefined} */
  let pointer;

  function draw() {
    update(node, ...charts.map((chart) => {
      if (chart.title !== pointer?.title) return chartCard(chart);
      const { left, right, from, to } = chart.span;
      const all = chart.lines.flatMap((line) => line.x);
      const x = all[nearest(all, from + ((pointer.fraction - left) / (right - left)) * (to - from))] ?? from;
      node.style.setProperty("--cursor", `${100 * (left + ((x - from) / (to - from)) * (right - left))}%`);
      return chartCard(chart, x);
    }));
  }

  /** @param {PointerEvent} event */
  function follow(event) {
    const plot = event.type === "pointermove" && event.target instanceof Element ? event.target.closest(".plot") : null;
    if (!plot && !pointer) return;
    const box = plot?.getBoundingClientRect();
    pointer = box && { title: plot?.getAttribute("data-title") ?? "", fraction: (event.clientX - box.left) / box.width };
    draw();
  }
  node.addEventListener("pointermove", follow);
  node.addEventListener("pointerleave", follow);

  return {
    node,
    show(latest) {
      charts = latest;
      draw();
    },
  };
}

/** @param {number[]} values @param {number} wanted @returns {number} The index of the nearest value. */
function nearest(values, wanted) {
  const distances = values.map((value) => Math.abs(value - wanted));
  return distances.indexOf(Math.min(...distances));
}

/** @param {Line} line @param {number} x @returns {string} */
function valueAt(line, x) {
  return x < Math.min(...line.x) || x > Math.max(...line.x) ? "–" : figure(line.y[nearest(line.x, x)]);
}

/** @param {Chart} chart @param {number} [x] Where the pointer is. @returns {HTMLElement} */
function chartCard(chart, x) {
  const pointed = x !== undefined;
  return el("figure", { class: "card chart" },
    el("h2", {}, chart.title, el("span", { class: "faint beside" }, pointed ? `${chart.across}: ${Number.isInteger(x) ? x : figure(x)}` : `by ${chart.across}`)),
    el("div", { class: "plot", "data-title": chart.title },
      el("img", { src: `data:image/svg+xml,${encodeURIComponent(chart.svg)}`, alt: `${chart.title} by ${chart.across}`, width: "440", height: "210" }),
      pointed && el("div", { class: "cursor" })),
    el("figcaption", {}, ...chart.lines.map((line, i) =>
      el("span", { "data-line": String(i) }, `${line.name} `, el("strong", {}, pointed ? valueAt(line, x) : line.latest)))));
}
