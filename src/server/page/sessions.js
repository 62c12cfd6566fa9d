// The sessions of a server, to read, continue or erase.

import { ACTED, act } from "./actions.js";
import { link, NO_FILTERS, route } from "./address.js";
import { eraseSession, getSessions, getTasks } from "./api.js";
import { continueSession } from "./composer.js";
import { byId, draw, html, inputById, quiet, say } from "./dom.js";
import { count, date, dollars, facts, number } from "./words.js";

/** @import {Overview, Session} from "./shapes.js" */

const MAX_SHOWN = 20;

const fold = /** @type {HTMLDetailsElement} */ (byId("session-fold"));
const search = inputById("session-search");
const problem = byId("session-problem");

/** Newest first. @type {Session[]} */
let sessions = [];

/** @param {string} name */
async function resume(name) {
  const { tasks } = await getTasks({ session: name, sort: "newest", limit: "1" });
  location.assign(link({ ...NO_FILTERS, session: name }));
  continueSession(name, tasks[0]?.agent ?? "");
}

/** @param {string} name */
async function erase(name) {
  if (!confirm(`Erase all that was said in session ${name}? This cannot be undone.`)) return;
  await eraseSession(name);
  if (route().session === name) location.assign(link({ session: "", task: "" }));
}

/** @param {string} label @param {string} name @param {(name: string) => Promise<void>} action */
function actionButton(label, name, action) {
  const button = html("button", { type: "button", "data-key": `${label} ${name}` }, label);
  button.addEventListener("click", () => act(button, problem, () => action(name)));
  return button;
}

/** @param {Session} session */
function item({ name, tasks, last_at, cost_usd }) {
  const href = link({ ...NO_FILTERS, session: name });
  const about = html(
    "div",
    { class: "name" },
    html("a", { href, dir: "auto", "data-key": name }, name),
    quiet(facts(count(tasks, "task"), dollars(cost_usd), date(last_at))),
  );
  return html(
    "li",
    { class: "toolbar" },
    about,
    actionButton("Continue", name, resume),
    actionButton("Erase", name, erase),
  );
}

function show() {
  const wanted = search.value.trim().toLowerCase();
  const found = sessions.filter(({ name }) => name.toLowerCase().includes(wanted));
  const shown = found.slice(0, MAX_SHOWN);
  draw(byId("session-list"), [shown, route()], () => shown.map(item));
  const isCut = found.length > shown.length;
  say(
    byId("session-note"),
    isCut ? `The latest ${MAX_SHOWN} of ${number(found.length)}` : count(found.length, "session"),
  );
}

/** The server adds up every session's cost, so they are read only while they are unfolded. @param {Overview | null} overview */
export async function refreshSessions(overview) {
  byId("sessions").hidden = overview?.read_only !== false;
  if (!fold.open) return;
  sessions = (await getSessions()).sort((a, b) => b.last_at - a.last_at);
  show();
}

search.addEventListener("input", show);
fold.addEventListener("toggle", () => dispatchEvent(new Event(ACTED)));
