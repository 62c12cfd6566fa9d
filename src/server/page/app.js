// Starts the page and keeps it current.

import { ApiError, forgetToken, getOverview, hasToken, keepToken } from "./api.js";
import { refreshApprovals } from "./approvals.js";
import { refreshConversation } from "./conversation.js";
import { byId, link, reason, route, say } from "./dom.js";
import { showOverview } from "./overview.js";
import { focusTask, isHeld, refreshTasks, showFilters, watchTasks } from "./tasks.js";

const POLL_MS = 1000;

/** The last one that was read. @type {import("./api.js").Overview | null} */
let overview = null;

/** @param {string} kind @param {string} text @param {string} [problem] */
function showConnection(kind, text, problem = "") {
  byId("connection").className = `status ${kind}`;
  say(byId("connection"), text);
  say(byId("problem"), problem);
  byId("problem").hidden = !problem;
}

function askForToken() {
  if (!byId("sign-in").hidden) return;
  say(
    byId("sign-in-note"),
    hasToken() ? "The server did not accept that token." : "It is kept until this tab is closed.",
  );
  forgetToken();
  showConnection("", "Signed out");
  byId("main").hidden = true;
  byId("sign-out").hidden = true;
  byId("sign-in").hidden = false;
  byId("token").focus();
}

/** @param {unknown} error */
function showError(error) {
  if (!(error instanceof ApiError))
    showConnection("failed", "Offline", `No reply from the server (${reason(error)}). Trying again.`);
  else if (error.status === 401) askForToken();
  else showConnection("failed", "Error", error.message);
}

/** Reads and draws what depends on the address. @param {boolean} withTasks */
async function refresh(withTasks) {
  if (!overview) return;
  showOverview(overview.report);
  showFilters(overview.report?.failures.map((group) => group.kind) ?? []);
  await Promise.all([
    withTasks && refreshTasks(),
    refreshConversation(overview),
    refreshApprovals(overview.can_approve, refreshNow),
  ]);
}

function refreshNow() {
  return refresh(true).catch(showError);
}

async function poll() {
  if (!byId("sign-in").hidden) return;
  if (!document.hidden || !overview) {
    try {
      const needsTasks = !overview || !byId("problem").hidden;
      overview = await getOverview();
      say(byId("agents"), overview.agents.join(", "));
      byId("sign-out").hidden = !hasToken();
      byId("main").hidden = false;
      await refresh(needsTasks || !isHeld());
      if (!overview.read_only) showConnection("running", "Serving");
      else if (overview.report?.live) showConnection("running", "Running");
      else showConnection("", "Not running");
    } catch (error) {
      showError(error);
    }
  }
  setTimeout(poll, POLL_MS);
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
poll();
