// The task list. The server filters, sorts and pages it, so the page never holds more than one page of rows.

import { link, pageNumber, route, taskLink } from "./address.js";
import { getTasks, hasEnded } from "./api.js";
import { byId, draw, html, say, status } from "./dom.js";
import { inline, outline, shortened } from "./text.js";
import { count, dollars, duration, number, scoreList } from "./words.js";

/** @import {Task} from "./shapes.js" */
/** @typedef {{query: string, tasks: Task[], matches: number}} Page */

const PAGE_SIZE = 25;
const MAX_RESULT_CHARS = 300;

const rows = byId("task-rows");

/** What was last read. @type {Page | null} */
let read = null;
/** What the rows show, which lags while they are held. @type {Page | null} */
let shown = null;
/** Counts requests, so that a slow reply cannot replace a newer one. */
let latest = 0;

const pageCount = () => Math.max(1, Math.ceil((read?.matches ?? 0) / PAGE_SIZE));

/** @param {Task} task */
function row(task) {
  const ended = hasEnded(task);
  const result = ended ? shortened(task.error?.message ?? outline(task.output), MAX_RESULT_CHARS) : "";
  const scores = scoreList(task.scores);
  const text = inline(result);
  const inDoubt = (task.cost_usd ?? 0) - (task.billed_usd ?? 0);
  return html(
    "tr",
    { "aria-current": task.id === route().task && "true" },
    html("td", { class: "name" }, taskLink(task.id), scores && html("p", { class: "quiet" }, scores)),
    html(
      "td",
      {},
      status(task),
      !!task.tool_errors && html("p", { class: "quiet" }, count(task.tool_errors, "failed call")),
    ),
    // The cell takes the text's direction, so that it is the end that is cut.
    html("td", { class: "outcome quiet", dir: typeof text === "string" ? undefined : text.dir }, result),
    html(
      "td",
      { class: "number" },
      ended && dollars(task.billed_usd),
      inDoubt > 0 && html("p", { class: "quiet" }, `${dollars(inDoubt)} in doubt`),
    ),
    html("td", { class: "number" }, ended && duration(task.duration_ms ?? 0)),
  );
}

/** @param {number} matches */
function matchWords(matches) {
  const { state, q, session, calls, sort } = route();
  const isEndedOnly = sort !== "" && sort !== "newest" && sort !== "oldest";
  const isFiltered = state || q || session || calls;
  if (!matches) return isFiltered || isEndedOnly ? "No task matches." : "No tasks yet.";
  const tasks = count(matches, isEndedOnly ? "ended task" : "task");
  return isFiltered ? `${tasks} found` : tasks;
}

/** Whether other rows would move under a pointer that may be about to click. */
function isHeld() {
  if (!shown || shown.query !== read?.query) return false;
  const hasMoved = shown.tasks.some((task, index) => task.id !== read?.tasks[index]?.id);
  return hasMoved && matchMedia("(hover: hover)").matches && rows.matches(":hover");
}

function show() {
  const held = isHeld();
  say(byId("held"), held ? "Held while you point at it" : "");
  if (!held) shown = read;
  if (!shown) return;
  const { tasks, matches } = shown;
  const page = pageNumber(route().page);
  draw(rows, [tasks, route()], () => tasks.map(row));
  say(byId("matches"), matchWords(matches));
  say(byId("task-note"), `Page ${number(page)} of ${number(pageCount())}`);
  // Not `disabled`, which would drop the keyboard's focus on the last page.
  byId("previous").ariaDisabled = String(page === 1);
  byId("next").ariaDisabled = String(page >= pageCount());
}

/** @param {number} page */
const pageLink = (page) => link({ page: page > 1 ? String(page) : "" });

export async function refreshTasks() {
  const { state, q, session, calls, sort } = route();
  const page = pageNumber(route().page);
  const query = { state, q, session, sort, failed_calls: calls && "true", offset: String((page - 1) * PAGE_SIZE) };
  const request = ++latest;
  const { tasks, matches } = await getTasks({ ...query, count: "true", limit: String(PAGE_SIZE) });
  if (request !== latest) return;
  read = { query: JSON.stringify(query), tasks, matches };
  if (page > pageCount()) location.replace(pageLink(pageCount()));
  else show();
}

/** Moves the keyboard's focus to a task's row, if it is on this page. @param {string} id */
export function focusTask(id) {
  [...rows.querySelectorAll("a")].find((anchor) => anchor.textContent === id)?.focus();
}

/** @param {number} by */
function turnPage(by) {
  const page = pageNumber(route().page) + by;
  if (page >= 1 && page <= pageCount()) location.assign(pageLink(page));
}

byId("previous").addEventListener("click", () => turnPage(-1));
byId("next").addEventListener("click", () => turnPage(1));
rows.addEventListener("mouseleave", show);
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
