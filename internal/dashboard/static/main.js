// @ts-check
import { capacityPage } from "./capacity.js";
import { jobPage } from "./job.js";
import { listPage } from "./list.js";

const root = document.documentElement;
const theme = localStorage.getItem("theme");
if (theme) root.dataset.theme = theme;
document.getElementById("theme")?.addEventListener("click", () => {
  const dark = (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark";
  root.dataset.theme = dark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search instanceof HTMLElement && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    search.focus();
  }
});

const main = /** @type {HTMLElement} */ (document.getElementById("main"));
const [, section = "", target = "", id = ""] = location.pathname.split("/").map(decodeURIComponent);
document.querySelector(`nav a[href="${section === "capacity" ? "/capacity" : "/"}"]`)?.setAttribute("aria-current", "page");
if (section === "jobs") jobPage(main, target, id);
else if (section === "capacity") capacityPage(main);
else listPage(main);
