// Starts the page and keeps it current.

import { ACTED, clearOutageProblems } from "./actions.js";
import { link, route } from "./address.js";
import { ApiError, forgetToken, getOverview, hasToken, keepToken } from "./api.js";
import { refreshApprovals } from "./approvals.js";
import { refreshComparison } from "./comparison.js";
import { showComposer } from "./composer.js";
import { showControls } from "./controls.js";
import { refreshConversation } from "./conversation.js";
import { byId, inputById, say } from "./dom.js";
import { showFilters } from "./filters.js";
import { runState, showNotices } from "./notices.js";
import { showOverview } from "./overview.js";
import { refreshSessions } from "./sessions.js";
import { focusTask, refreshTasks } from "./tasks.js";
import { reason } from "./words.js";

const POLL_MS = 1000;
const SLOWEST_POLL_MS = 5000;
/** After this long without a reply, the page says that it is out of date. */
const PATIENCE_MS = 5000;

/** The last one that was read. @type {import("./shapes.js").Overview | null} */
let overview = null;
/** What last went wrong with each kind of reading, until it succeeds again. @type {Map<Reading, string>} */
const problems = new Map();

/** @typedef {() => Promise<unknown>} Reading */

function showConnection() {
  const [problem = ""] = problems.values();
  let [kind, text] = ["", "Reading the store…"];
  if (!byId("sign-in").hidden) text = "Signed out";
  else if (problem) [kind, text] = ["failed", "Out of date"];
  else if (overview) [kind, text] = runState(overview);
  byId("connection").className = `status ${kind}`;
  say(byId("connection"), text);
  say(byId("outage"), problem);
  byId("outage").hidden = !problem;
}

function askForToken() {
  problems.clear();
  if (!byId("sign-in").hidden) return;
  const note = hasToken() ? "The server did not accept that token." : "It is kept until this tab is closed.";
  say(byId("sign-in-note"), note);
  forgetToken();
  byId("main").hidden = true;
  byId("sign-out").hidden = true;
  byId("sign-in").hidden = false;
  byId("token").focus();
}

/** @param {Reading} read */
async function attempt(read) {
  const overdue = setTimeout(() => {
    // The first overview and a comparison read whole stores, and say so themselves.
    if (read === readComparison || (read === readOverview && !overview)) return;
    problems.set(read, "The server is not answering. Still waiting.");
    showConnection();
  }, PATIENCE_MS);
  try {
    await read();
    if (problems.delete(read) && !problems.size) clearOutageProblems();
    byId("main").hidden = !byId("sign-in").hidden;
    byId("sign-out").hidden = !hasToken();
  } catch (error) {
    if (!(error instanceof ApiError)) problems.set(read, `No reply from the server (${reason(error)}). Trying again.`);
    else if (error.status === 401) askForToken();
    else problems.set(read, error.message);
  }
  clearTimeout(overdue);
  showConnection();
}

/** Reads again and again while the tab is in view. @param {Reading} read */
async function poll(read) {
  let took = 0;
  while (byId("sign-in").hidden) {
    // A store that is slow to read gets more rest.
    await new Promise((resolve) => setTimeout(resolve, Math.min(Math.max(POLL_MS, 3 * took), SLOWEST_POLL_MS)));
    const began = performance.now();
    if (!document.hidden) await attempt(read);
    took = performance.now() - began;
  }
}

function showReport() {
  showOverview(overview?.report ?? null);
  showFilters(overview?.report ?? null);
}

async function readOverview() {
  const latest = await getOverview();
  // Nothing that the page holds is true of a store that has been replaced.
  if (overview && overview.store_id !== latest.store_id) return location.reload();
  overview = latest;
  say(byId("job"), overview.job);
  say(byId("agents"), overview.agents.join(", "));
  showNotices(overview);
  showControls(overview);
  showComposer(overview);
  showReport();
  await refreshApprovals(overview);
}

const readTasks = () => Promise.all([refreshTasks(), refreshConversation(overview), refreshSessions(overview)]);
const readComparison = () => refreshComparison(overview);

function showTask() {
  byId("conversation").focus({ preventScroll: true });
  const { top } = byId("conversation").getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) byId("conversation").scrollIntoView();
}

async function start() {
  // Apart, since the first overview reads the whole store and the list need not wait for that.
  const listed = attempt(readTasks);
  listed.then(() => poll(readTasks));
  await Promise.all([listed, attempt(readOverview)]);
  poll(readOverview);
  if (!byId("sign-in").hidden) return;
  await Promise.all([attempt(readTasks), attempt(readComparison)]);
  poll(readComparison);
  // Only now has everything above them its height.
  if (route().task) showTask();
  else if (route().page) byId("tasks").scrollIntoView();
}

let before = route();
addEventListener("hashchange", async () => {
  const [was, now] = [before, route()];
  before = now;
  showReport();
  attempt(readComparison);
  await attempt(readTasks);
  const hasOtherRows = now.state !== was.state || now.sort !== was.sort || now.calls !== was.calls;
  if (now.task && now.task !== was.task) showTask();
  else if (hasOtherRows) byId("tasks").scrollIntoView({ block: "nearest" });
  else if (was.task && !now.task) focusTask(was.task);
});

addEventListener(ACTED, () => [readOverview, readTasks, readComparison].map(attempt));

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof HTMLInputElement || event.target instanceof HTMLTextAreaElement;
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape" && route().task) location.assign(link({ task: "" }));
  if (event.key === "/") {
    event.preventDefault();
    byId("search").focus();
  }
});

// Both load the page anew, so that nothing of one user's stays for the next.
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken(inputById("token").value.trim());
  location.reload();
});
byId("sign-out").addEventListener("click", () => {
  forgetToken();
  location.reload();
});

showReport();
showConnection();
start();
