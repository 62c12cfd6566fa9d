// The task list. The server filters and pages it, so the page never holds more than one page of rows.

import { getTasks, hasEnded } from "./api.js";
import { asText, byId, dollars, draw, duration, html, link, route, say, status, taskLink } from "./dom.js";

/** @typedef {import("./api.js").Task} Task */

const PAGE_SIZE = 25;
const TYPING_PAUSE_MS = 200;
const MAX_RESULT_CHARS = 300;
const STATES = ["open", "waiting", "completed", "failed"];

const search = /** @type {HTMLInputElement} */ (byId("search"));
const states = /** @type {HTMLSelectElement} */ (byId("state"));
const rows = byId("task-rows");

/** The filters that the pages belong to. */
let filters = "";
/** The cursor of each page up to the one shown. */
let cursors = [""];
/** @type {string | null} */
let next = null;
/** Counts requests, so that a slow reply cannot replace a newer one. */
let latest = 0;

/** @param {Task} task */
function row(task) {
  const ended = hasEnded(task);
  const result = ended ? (task.error?.message ?? asText(task.output)).slice(0, MAX_RESULT_CHARS) : "";
  return html(
    "tr",
    { "aria-current": task.id === route().task && "true" },
    html("td", { title: task.id }, taskLink(task.id)),
    html("td", {}, status(task)),
    html("td", { class: "outcome quiet" }, result),
    html("td", { class: "number" }, ended && dollars(task.cost_usd)),
    html("td", { class: "number" }, ended && duration(task.duration_ms ?? 0)),
  );
}

/** Brings the controls in line with the address. @param {string[]} kinds The kinds of failure that have occurred. */
export function showFilters(kinds) {
  const { state, q, session } = route();
  const names = [...new Set([...STATES, ...[...kinds].sort(), state])].filter(Boolean);
  draw(states, names, () => [
    html("option", { value: "" }, "all"),
    ...names.map((name) => html("option", { value: name }, STATES.includes(name) ? name : `failed: ${name}`)),
  ]);
  if (states.value !== state) states.value = state;
  if (document.activeElement !== search) search.value = q;
  byId("session-filter").hidden = !session;
  draw(byId("session-filter"), route(), () => [
    `Session ${session} `,
    html("a", { href: link({ session: "" }) }, "Show all"),
  ]);
}

export async function refreshTasks() {
  const { state, q, session } = route();
  const wanted = JSON.stringify([state, q, session]);
  if (wanted !== filters) [filters, cursors, next] = [wanted, [""], null];
  const request = ++latest;
  const page = await getTasks({ state, q, session, after: cursors[cursors.length - 1], limit: String(PAGE_SIZE) });
  if (request !== latest) return;
  next = page.next === null ? null : String(page.next);
  draw(rows, [page.tasks, route()], () => page.tasks.map(row));
  // Not `disabled`, which would drop the keyboard's focus on the last page.
  byId("previous").ariaDisabled = String(cursors.length === 1);
  byId("next").ariaDisabled = String(next === null);
  const none = state || q || session ? "No task matches." : "No tasks yet.";
  say(byId("task-note"), page.tasks.length ? `Page ${cursors.length}` : none);
}

/** Whether the rows should hold still: someone is about to click one, or a search would read the store again. */
export const isHeld = () => latest > 0 && (rows.matches(":hover") || route().q !== "");

/** @param {() => void} onPage Called when another page is wanted. */
export function watchTasks(onPage) {
  let typing = 0;
  const applySearch = () => {
    clearTimeout(typing);
    location.replace(link({ q: search.value.trim() }));
  };
  search.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(applySearch, TYPING_PAUSE_MS);
  });
  search.addEventListener("change", applySearch);
  byId("filters").addEventListener("submit", (event) => {
    event.preventDefault();
    applySearch();
    onPage();
  });
  states.addEventListener("change", () => location.assign(link({ state: states.value })));
  byId("previous").addEventListener("click", () => {
    if (cursors.length === 1) return;
    cursors.pop();
    onPage();
  });
  byId("next").addEventListener("click", () => {
    if (next === null || cursors.includes(next)) return;
    cursors.push(next);
    onPage();
  });
  rows.addEventListener("click", ({ target }) => {
    if (target instanceof Element && !target.closest("a")) target.closest("tr")?.querySelector("a")?.click();
  });
  rows.addEventListener("keydown", (event) => {
    const current = document.activeElement?.closest("tr");
    const neighbour = { ArrowDown: current?.nextElementSibling, ArrowUp: current?.previousElementSibling }[event.key];
    if (!neighbour) return;
    event.preventDefault();
    neighbour.querySelector("a")?.focus();
  });
}

/** Moves the keyboard's focus to a task's row, if it is on this page. @param {string} id */
export function focusTask(id) {
  [...rows.querySelectorAll("a")].find((anchor) => anchor.textContent === id)?.focus();
}
