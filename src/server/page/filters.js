// The controls above the task list. They change the address, and follow it.

import { link, route } from "./address.js";
import { byId, draw, html, inputById } from "./dom.js";

const TYPING_PAUSE_MS = 200;
const STATES = ["open", "waiting", "completed", "failed"];
const ORDERS = new Map([
  ["", "oldest first"],
  ["newest", "newest first"],
  ["cost", "most expensive first"],
  ["time", "slowest first"],
]);

const search = inputById("search");
const failedCalls = inputById("failed-calls");
const states = /** @type {HTMLSelectElement} */ (byId("state"));
const orders = /** @type {HTMLSelectElement} */ (byId("sort"));

let typing = 0;
/** The search that the address last had. */
let searched = "";

/** @param {HTMLSelectElement} select @param {string[]} values @param {string} chosen @param {(value: string) => string} label */
function offer(select, values, chosen, label) {
  const all = [...new Set([...values, chosen])];
  draw(select, all, () => all.map((value) => html("option", { value }, label(value))));
  if (select.value !== chosen) select.value = chosen;
}

/** @param {string} state */
function stateLabel(state) {
  if (!state) return "all";
  return STATES.includes(state) ? state : `failed: ${state}`;
}

/** @param {import("./shapes.js").Report | null} report It names the kinds of failure and the scores. */
export function showFilters(report) {
  const { state, q, session, calls, sort } = route();
  const kinds = report?.failures.map((group) => group.kind).sort() ?? [];
  const scores = Object.keys(report?.scores ?? {}).map((name) => `score:${name}`);
  offer(states, ["", ...STATES, ...kinds], state, stateLabel);
  offer(
    orders,
    [...ORDERS.keys(), ...scores],
    sort,
    (order) => ORDERS.get(order) ?? order.replace("score:", "lowest "),
  );
  failedCalls.checked = calls !== "";
  if (q !== searched) search.value = q;
  searched = q;
  byId("session-filter").hidden = !session;
  draw(byId("session-filter"), route(), () => [
    "Session ",
    html("bdi", { class: "name" }, session),
    " ",
    html("a", { href: link({ session: "" }) }, "Show all"),
  ]);
}

function applySearch() {
  clearTimeout(typing);
  const q = search.value.trim();
  const before = route().q;
  if (q === before) return;
  searched = q;
  // Back leads to where the search began, and not through each of its letters.
  if (before) location.replace(link({ q }));
  else location.assign(link({ q }));
}

search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(applySearch, TYPING_PAUSE_MS);
});
search.addEventListener("change", applySearch);
byId("filters").addEventListener("submit", (event) => {
  event.preventDefault();
  applySearch();
});
states.addEventListener("change", () => location.assign(link({ state: states.value })));
orders.addEventListener("change", () => location.assign(link({ sort: orders.value })));
failedCalls.addEventListener("change", () => location.assign(link({ calls: failedCalls.checked ? "failed" : "" })));
