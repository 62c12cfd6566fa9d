// One task: its totals, a timeline of its requests and calls, and its messages.

import { act, problemLine } from "./actions.js";
import { link, NO_FILTERS, route } from "./address.js";
import { ApiError, cancelTask, getJournal, getTask, hasEnded } from "./api.js";
import { timeline } from "./charts.js";
import { continueSession } from "./composer.js";
import { byId, draw, html, quiet, say, status } from "./dom.js";
import { messages } from "./messages.js";
import { followReply, stopFollowing } from "./reply.js";
import { spans } from "./requests.js";
import { billedWord, count, date, dollars, duration, facts, scoreList, tokens } from "./words.js";

/** @import {Child} from "./dom.js" */
/** @import {Journal, Overview, Step, Task} from "./shapes.js" */

const panel = byId("conversation-body");
/** It outlives each drawing of the panel. */
const cancelProblem = problemLine();

/** Counts requests, so that a slow reply cannot replace a newer one. */
let latest = 0;
/** The id in the panel's heading. */
let opened = "";
/** What was last read, which an ended task does not need again. @type {{task: Task, journal: Journal} | null} */
let shown = null;

/** @param {Step[]} steps @param {string} jaeger */
function traceLink(steps, jaeger) {
  const id = steps.findLast((step) => step.type === "traced")?.traceparent.split("-")[1];
  if (!id || !/^https?:\/\//i.test(jaeger)) return null;
  const href = `${jaeger.replace(/\/+$/, "")}/trace/${encodeURIComponent(id)}`;
  return html("a", { href, target: "_blank", rel: "noreferrer", "data-key": "trace" }, "Trace in Jaeger");
}

/** @param {string} id */
function cancelButton(id) {
  const button = html("button", { type: "button", "data-key": "cancel" }, "Cancel task");
  button.addEventListener("click", () => {
    if (confirm(`Cancel task ${id}?`)) act(button, cancelProblem, () => cancelTask(id));
  });
  return button;
}

/** @param {string} session @param {string} agent */
function continueButton(session, agent) {
  const button = html("button", { type: "button", "data-key": "continue" }, "Continue this session");
  button.addEventListener("click", () => continueSession(session, agent));
  return html("p", { class: "after" }, button);
}

/** @param {import("./shapes.js").UnknownOutcome} call */
const unknownOutcome = ({ tool, idempotency_key }) =>
  html(
    "p",
    { class: "problem" },
    `A call to ${tool} may have taken effect. Check before you repeat it; its idempotency key is ${idempotency_key}.`,
  );

/** @param {string} id @param {Child[]} controls */
const heading = (id, ...controls) =>
  html(
    "div",
    { class: "toolbar" },
    html("h2", { class: "name" }, id),
    ...controls,
    html("a", { href: link({ task: "" }), "aria-keyshortcuts": "Escape", "data-key": "close" }, "Close"),
  );

/** @param {Task} task @param {Journal} journal */
function cost(task, { steps, money }) {
  if (hasEnded(task) && task.cost_usd === null) return "cost unknown";
  const { billed, in_doubt: inDoubt, reserved } = money;
  const models = steps.flatMap((step) => (step.type === "requested" ? step.model : []));
  const parts = [`${dollars(billed)} ${billedWord(models)}`];
  if (inDoubt > 0) parts.push(`${dollars(inDoubt)} in doubt`);
  if (reserved > 0) parts.push(`${dollars(reserved)} reserved`);
  return parts.length > 1 ? `${dollars(billed + inDoubt + reserved)} at most: ${parts.join(", ")}` : parts[0];
}

/** @param {Task} task @param {Journal} journal @param {Overview | null} overview */
function describe(task, journal, overview) {
  const { steps } = journal;
  const ended = hasEnded(task);
  const canAct = overview?.read_only === false;
  const timed = spans(steps);
  const totals = facts(
    task.agent,
    date(task.started_at),
    ended && duration(task.duration_ms ?? 0),
    task.usage && tokens(task.usage),
    !!task.tool_errors && count(task.tool_errors, "failed call"),
    cost(task, journal),
    scoreList(task.scores),
  );
  return [
    heading(
      task.id,
      status(task),
      traceLink(steps, overview?.jaeger_url ?? ""),
      !ended && canAct && cancelButton(task.id),
    ),
    !ended && cancelProblem,
    quiet(totals),
    ...(task.unknown_outcomes ?? []).map(unknownOutcome),
    task.session &&
      quiet(
        "Session ",
        html("a", { href: link({ ...NO_FILTERS, session: task.session }) }, html("bdi", {}, task.session)),
      ),
    timed.length > 0 && timeline(timed),
    messages(task.id, steps),
    task.session && canAct && task.phase !== "running" && continueButton(task.session, task.agent),
  ];
}

/** Shows the task that the address names. @param {Overview | null} overview */
export async function refreshConversation(overview) {
  const id = route().task;
  const request = ++latest;
  byId("conversation").hidden = !id;
  if (opened !== id) {
    stopFollowing();
    say(cancelProblem, "");
    draw(panel, ["loading", id], () => [heading(id), quiet("Loading…")]);
  }
  opened = id;
  if (!id) return;
  try {
    const task = await getTask(id);
    const settled =
      hasEnded(task) && !shown?.journal.money.reserved && JSON.stringify(task) === JSON.stringify(shown?.task);
    const journal = settled && shown ? shown.journal : await getJournal(id);
    if (request !== latest) return;
    shown = { task, journal };
    const { steps, money } = journal;
    draw(panel, [task, steps.length, money, route(), overview?.run.state], () => describe(task, journal, overview));
    if (hasEnded(task) || overview?.read_only !== false) stopFollowing();
    else followReply(id, steps.length, () => refreshConversation(overview));
  } catch (error) {
    if (!(error instanceof ApiError && error.status === 404)) throw error;
    if (request !== latest) return;
    draw(panel, ["missing", route()], () => [heading(id), quiet("There is no such task.")]);
  }
}
