// One task: its books, a timeline of its requests and calls, and everything that was said.

import { ApiError, cancelTask, getSteps, getTask, hasEnded, parseJson } from "./api.js";
import { timeline } from "./charts.js";
import {
  asText,
  byId,
  count,
  dollars,
  draw,
  duration,
  facts,
  folded,
  html,
  link,
  quiet,
  reason,
  route,
  status,
  tokens,
  waitName,
} from "./dom.js";

/**
 * @typedef {import("./api.js").Step} Step
 * @typedef {import("./api.js").Task} Task
 * @typedef {import("./api.js").Overview} Overview
 * @typedef {import("./charts.js").Span} Span
 * @typedef {import("./dom.js").Child} Child
 */

/** Longer text is folded. */
const FOLD_CHARS = 700;

const panel = byId("conversation");

/** Counts requests, so that a slow reply cannot replace a newer one. */
let latest = 0;
/** The id in the panel's heading. */
let opened = "";
/** What was last read, which an ended task does not need again. @type {{task: Task, steps: Step[]} | null} */
let shown = null;

/** @param {string} text @param {string} key @param {string} [kind] */
function block(text, key, kind = "said") {
  if (text.length <= FOLD_CHARS) return text && html("pre", { class: kind }, text);
  return html(
    "div",
    { class: "folded" },
    html("pre", { class: kind }, `${text.slice(0, FOLD_CHARS)}…`),
    html(
      "details",
      {},
      html("summary", { "data-key": key }, `All ${count(text.length, "character")}`),
      html("pre", { class: kind }, text),
    ),
  );
}

/** What a tool's envelope holds. @param {string} result */
function unwrap(result) {
  const { success, data, error } = parseJson(result);
  return [error, success && asText(data)].filter(Boolean).join("\n");
}

/** @param {import("./api.js").Decision} decision */
function verdict(decision) {
  if (decision === "approve") return "Approved.";
  if (decision.answer !== undefined) return `Answered: ${decision.answer}`;
  return decision.deny ? `Denied: ${decision.deny}` : "Denied.";
}

/**
 * A thread has one request at a time, so only its next step can end one.
 * @param {Step[]} steps @param {number} index That of a request. @param {boolean} isLive
 */
function requestState(steps, index, isLive) {
  for (let later = index + 1; later < steps.length; later++) {
    const { type, thread } = steps[later];
    if (thread === steps[index].thread)
      return type === "replied" || type === "request_failed" ? "ended" : "interrupted";
  }
  return isLive ? "in flight" : "interrupted";
}

/**
 * The steps as a list of messages, with each result under the call that it answers.
 * @param {Step[]} steps @param {boolean} isLive Whether the task is open in a live run.
 */
function messages(steps, isLive) {
  const list = html("ol", { class: "messages", "aria-label": "Messages" });
  /** The calls of each thread's last reply. @type {Map<string | undefined, HTMLElement[]>} */
  const calls = new Map();

  steps.forEach((step, index) => {
    const key = `${steps[0].at} ${index}`;
    /** @param {string} kind @param {string} who @param {string} note @param {Child[]} body */
    const add = (kind, who, note, ...body) => {
      const about = html("span", { class: "quiet" }, facts(step.thread && `in ${step.thread}`, note));
      const heading = html("p", {}, html("strong", {}, who), " ", about);
      list.append(html("li", { class: step.thread ? `${kind} nested` : kind }, heading, ...body));
    };
    /** @param {import("./api.js").Call[]} made */
    const open = (made) => {
      const boxes = made.map(({ name, arguments: given }, position) =>
        html("div", { class: "call" }, block(`${name} ${given}`, `${key} ${position}`, "code")),
      );
      calls.set(step.thread, boxes);
      return boxes;
    };
    /** @param {number} position @param {Child[]} body */
    const underCall = (position, ...body) =>
      (calls.get(step.thread)?.[position] ?? list).append(html("div", { class: "result" }, ...body));

    switch (step.type) {
      case "started":
        if (index > 0 && !step.thread) add("runtime", "New attempt", "");
        step.history?.forEach((text, turn) => {
          add(turn % 2 ? "model" : "user", turn % 2 ? "Model" : "User", "earlier", block(text, `${key} ${turn}`));
        });
        if (step.call) add("runtime", "Step", "", ...open([step.call]));
        else
          add(
            "user",
            step.thread ? "Request" : "User",
            `to ${step.agent}`,
            block(step.prompt || asText(step.input ?? "", 2), key),
          );
        break;
      case "requested": {
        if (step.waited_for && (step.waited_ms ?? 0) >= 1000) {
          add("runtime", "Waited", `${duration(step.waited_ms ?? 0)} for ${waitName(step.waited_for)}`);
        }
        const state = requestState(steps, index, isLive);
        if (state === "in flight") add("runtime", step.model, `in flight, ${dollars(step.reserved.usd)} reserved`);
        if (state === "interrupted") add("fault", step.model, `interrupted, ${dollars(step.reserved.usd)} in doubt`);
        break;
      }
      case "replied": {
        const { parts, usage, stop } = step.reply;
        const note = facts(
          duration(step.duration_ms),
          usage && tokens(usage),
          step.cost_usd !== null && dollars(step.cost_usd),
          stop !== undefined && `stopped: ${asText(stop)}`,
          step.cut_off_at !== undefined && `cut off at ${count(step.cut_off_at, "token")} to fit the budget, so void`,
        );
        const text = parts.map((part) => part.text?.text ?? "").join("");
        add("model", step.model, note, block(text, key), ...open(parts.flatMap((part) => part.call ?? [])));
        break;
      }
      case "request_failed": {
        const bill = step.released?.tokens ? "not billed" : "its bill is in doubt";
        add("fault", step.model, facts(step.kind, duration(step.duration_ms), bill), block(step.message, key));
        break;
      }
      case "written_off":
        add(
          "runtime",
          "Written off",
          `${dollars(step.released.usd)} for ${count(step.requests, "request")} to ${step.model}`,
        );
        break;
      case "call_ended":
        underCall(
          step.call,
          step.fault && html("span", { class: "status failed" }, step.fault),
          step.outcome_unknown &&
            html("p", { class: "problem" }, "Its outcome is unknown: it may have had its effect."),
          block(unwrap(step.result), key, "code"),
          step.detail && folded("More, which the model did not see", step.detail, `${key} detail`),
        );
        break;
      case "asked":
        underCall(step.call, html("span", { class: "status waiting" }, "asked a person"));
        break;
      case "decided":
        underCall(step.call, block(verdict(step.decision), key));
        break;
      case "nudged":
        add("runtime", "Runtime", "to the model", block(step.text, key));
        break;
      case "compacted":
        add("runtime", "Compacted", count(step.messages, "message"), block(step.note, key));
        break;
      case "escalated":
        add("runtime", "Escalated", `on ${asText(step.trigger)}`);
        break;
      case "handed_off":
        add("runtime", "Handed over", `to ${step.agent}`);
        break;
      case "ended":
        if (step.error) add("fault", "Failed", step.error.kind, block(step.error.message, key));
        else add("done", "Completed", "", "output" in step && block(asText(step.output, 2), key, "code"));
        break;
    }
  });
  return list;
}

/** The requests and calls of the last attempt, in the order that they began. @param {Step[]} steps */
function spans(steps) {
  /** @type {Span[]} */
  let all = [];
  /** How long each thread's last request waited. @type {Map<string | undefined, number>} */
  const admitted = new Map();
  for (const step of steps) {
    /** @param {string} name @param {string} kind @param {number} ms @param {number} waited */
    const add = (name, kind, ms = 0, waited = 0) =>
      all.push({
        label: step.thread ? `${step.thread} › ${name}` : name,
        kind,
        from: step.at - ms,
        to: step.at,
        waited,
      });
    if (step.type === "started" && !step.thread) all = [];
    if (step.type === "requested") admitted.set(step.thread, step.waited_ms ?? 0);
    if (step.type === "replied") add(step.model, "bar", step.duration_ms, admitted.get(step.thread));
    if (step.type === "request_failed") add(step.model, "failed", step.duration_ms, admitted.get(step.thread));
    if (step.type === "call_ended")
      add(step.tool, step.fault ? "failed" : "completed", step.duration_ms, step.waited_ms);
  }
  return all.sort((a, b) => a.from - b.from);
}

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
    if (!confirm(`Cancel task ${id}?`)) return;
    button.disabled = true;
    cancelTask(id).catch((error) =>
      button.replaceWith(html("span", { class: "problem", role: "alert" }, reason(error))),
    );
  });
  return button;
}

/** @param {string} id @param {Child[]} controls */
const heading = (id, ...controls) =>
  html(
    "div",
    { class: "toolbar" },
    html("h2", { class: "clip", title: id }, id),
    ...controls,
    html("a", { href: link({ task: "" }), "aria-keyshortcuts": "Escape", "data-key": "close" }, "Close"),
  );

/** @param {Overview | null} overview */
const isRunning = (overview) => !overview?.read_only || !!overview.report?.live;

/** @param {Task} task @param {Step[]} steps @param {Overview | null} overview */
function describe(task, steps, overview) {
  const ended = hasEnded(task);
  const timed = spans(steps);
  const books = facts(
    task.agent,
    new Date(task.started_at).toLocaleString([], { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" }),
    ended && duration(task.duration_ms ?? 0),
    task.usage && tokens(task.usage),
    !!task.tool_errors && count(task.tool_errors, "failed call"),
    ended &&
      (task.cost_usd === null ? "cost unknown" : dollars(task.cost_usd) + (task.cost_estimated ? " at most" : "")),
  );
  return [
    heading(
      task.id,
      status(task),
      traceLink(steps, overview?.jaeger_url ?? ""),
      !ended && overview?.read_only === false && cancelButton(task.id),
    ),
    quiet(books),
    task.session &&
      quiet("Session ", html("a", { href: link({ session: task.session, state: "", q: "" }) }, task.session)),
    timed.length > 0 && timeline(timed),
    messages(steps, !ended && isRunning(overview)),
  ];
}

/** Shows the task that the address names. @param {Overview | null} overview */
export async function refreshConversation(overview) {
  const id = route().task;
  const request = ++latest;
  panel.hidden = !id;
  if (!id) return;
  if (opened !== id) draw(panel, ["loading", id], () => [heading(id), quiet("Loading…")]);
  opened = id;
  try {
    const task = await getTask(id);
    const settled = hasEnded(task) && JSON.stringify(task) === JSON.stringify(shown?.task);
    const steps = settled && shown ? shown.steps : await getSteps(id);
    if (request !== latest) return;
    shown = { task, steps };
    draw(panel, [task, steps.length, route(), !overview, isRunning(overview)], () => describe(task, steps, overview));
  } catch (error) {
    if (!(error instanceof ApiError && error.status === 404)) throw error;
    if (request !== latest) return;
    draw(panel, ["missing", route()], () => [heading(id), quiet("There is no such task.")]);
  }
}
