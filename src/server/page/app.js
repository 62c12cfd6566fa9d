// Starts the page and keeps it current.

import { ApiError, forgetToken, getOverview, hasToken, keepToken } from "./api.js";
import { refreshApprovals } from "./approvals.js";
import { refreshConversation } from "./conversation.js";
import { byId, link, reason, route, say } from "./dom.js";
import { showNotices, showOverview } from "./overview.js";
import { focusTask, isHeld, refreshTasks, showFilters, watchTasks } from "./tasks.js";

const POLL_MS = 1000;
const SLOWEST_POLL_MS = 5000;

/** The last one that was read. @type {import("./api.js").Overview | null} */
let overview = null;
/** What last went wrong with each kind of reading, until it succeeds again. @type {Map<string, string>} */
const problems = new Map();

function showConnection() {
  const [problem = ""] = problems.values();
  let [kind, text] = ["", "Reading the store…"];
  if (!byId("sign-in").hidden) text = "Signed out";
  else if (problem) [kind, text] = ["failed", "Out of date"];
  else if (overview?.paused) [kind, text] = ["waiting", "Paused"];
  else if (overview && !overview.read_only) [kind, text] = ["running", "Serving"];
  else if (overview) [kind, text] = overview.report?.live ? ["running", "Running"] : ["", "Not running"];
  byId("connection").className = `status ${kind}`;
  say(byId("connection"), text);
  say(byId("problem"), problem);
  byId("problem").hidden = !problem;
}

function askForToken() {
  if (!byId("sign-in").hidden) return;
  const note = hasToken() ? "The server did not accept that token." : "It is kept until this tab is closed.";
  say(byId("sign-in-note"), note);
  forgetToken();
  byId("main").hidden = true;
  byId("sign-out").hidden = true;
  byId("sign-in").hidden = false;
  byId("token").focus();
}

/** @param {string} name @param {() => Promise<unknown>} read */
async function attempt(name, read) {
  try {
    await read();
    problems.delete(name);
    byId("main").hidden = !byId("sign-in").hidden;
    byId("sign-out").hidden = !hasToken();
  } catch (error) {
    if (!(error instanceof ApiError)) problems.set(name, `No reply from the server (${reason(error)}). Trying again.`);
    else if (error.status === 401) askForToken();
    else problems.set(name, error.message);
  }
  showConnection();
}

/** Reads again and again while the tab is in view. @param {string} name @param {() => Promise<unknown>} read */
async function poll(name, read) {
  while (byId("sign-in").hidden) {
    const began = performance.now();
    if (!document.hidden) await attempt(name, read);
    // A store that is slow to read gets more rest.
    const rest = Math.min(Math.max(POLL_MS, 3 * (performance.now() - began)), SLOWEST_POLL_MS);
    await new Promise((resolve) => setTimeout(resolve, rest));
  }
}

function showReport() {
  showNotices(overview);
  showOverview(overview?.report ?? null);
  showFilters(overview?.report?.failures.map((group) => group.kind) ?? []);
}

async function readOverview() {
  const isFirst = !overview;
  overview = await getOverview();
  say(byId("agents"), overview.agents.join(", "));
  showReport();
  await Promise.all([refreshApprovals(overview.can_approve, refreshNow), isFirst && refreshConversation(overview)]);
}

/** @param {boolean} withList */
const readTasks = (withList) => Promise.all([withList && refreshTasks(), refreshConversation(overview)]);

function refreshNow() {
  showReport();
  return attempt("tasks", () =>
    Promise.all([readTasks(true), overview && refreshApprovals(overview.can_approve, refreshNow)]),
  );
}

let before = route();
addEventListener("hashchange", async () => {
  const [was, now] = [before, route()];
  before = now;
  await refreshNow();
  if (now.task && now.task !== was.task) byId("conversation").focus();
  else if (now.state !== was.state) byId("tasks").scrollIntoView({ block: "nearest" });
  else if (was.task && !now.task) focusTask(was.task);
});

addEventListener("keydown", (event) => {
  if (event.target instanceof HTMLInputElement || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape" && route().task) location.assign(link({ task: "" }));
  if (event.key === "/") {
    event.preventDefault();
    byId("search").focus();
  }
});

// Both load the page anew, so that nothing of one user's stays for the next.
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken(/** @type {HTMLInputElement} */ (byId("token")).value.trim());
  location.reload();
});
byId("sign-out").addEventListener("click", () => {
  forgetToken();
  location.reload();
});

watchTasks(refreshNow);
showReport();
showConnection();
// Apart, since the first overview reads the whole store and the list need not wait for that.
poll("overview", readOverview);
poll("tasks", () => readTasks(problems.has("tasks") || !isHeld()));
