// What a task's steps say of its requests: whether they ended, what they cost and when they ran.

/** @import {Span} from "./charts.js" */
/** @import {Step} from "./shapes.js" */

/**
 * A thread has one request at a time, so only its next step can end one.
 * @param {Step[]} steps @param {number} index That of a request. @param {boolean} isLive
 */
export function requestState(steps, index, isLive) {
  for (let later = index + 1; later < steps.length; later++) {
    const { type, thread } = steps[later];
    if (type === "edited") continue;
    if (thread === steps[index].thread) return type === "replied" || type === "request_failed" ? "ended" : "lost";
    if (!thread && (type === "started" || type === "ended")) return "lost";
  }
  return isLive ? "in flight" : "lost";
}

/** The money of all attempts, in US dollars. @param {Step[]} steps @param {boolean} isLive */
export function money(steps, isLive) {
  const sums = { billed: 0, inDoubt: 0, reserved: 0 };
  /** The worst case of each thread's last request. @type {Map<string | undefined, number>} */
  const worst = new Map();
  for (const [index, step] of steps.entries()) {
    if (step.type === "requested") {
      worst.set(step.thread, step.reserved.usd);
      const state = requestState(steps, index, isLive);
      if (state === "in flight") sums.reserved += step.reserved.usd;
      if (state === "lost") sums.inDoubt += step.reserved.usd;
    }
    if (step.type === "replied") sums[step.reply.usage ? "billed" : "inDoubt"] += step.cost_usd ?? 0;
    if (step.type === "request_failed") sums.inDoubt += (worst.get(step.thread) ?? 0) - (step.released?.usd ?? 0);
    if (step.type === "written_off") sums.inDoubt -= step.released.usd;
  }
  // The store counts in picodollars, so anything smaller is an error of rounding.
  if (sums.inDoubt < 1e-12) sums.inDoubt = 0;
  return sums;
}

/** The requests and calls of the last attempt, in the order that they began. @param {Step[]} steps @param {boolean} isLive */
export function spans(steps, isLive) {
  /** @type {Span[]} */
  let all = [];
  /** How long each thread's last request waited. @type {Map<string | undefined, number>} */
  const admitted = new Map();
  for (const [index, step] of steps.entries()) {
    /** @param {string} name @param {string} kind @param {number} ms @param {number} waited @param {string} [note] */
    const add = (name, kind, ms = 0, waited = 0, note = undefined) =>
      all.push({
        label: step.thread ? `${step.thread} › ${name}` : name,
        kind,
        from: step.at - ms,
        to: step.at,
        waited,
        note,
      });
    if (step.type === "started" && !step.thread) all = [];
    if (step.type === "requested") {
      admitted.set(step.thread, step.waited_ms ?? 0);
      const state = requestState(steps, index, isLive);
      if (state !== "ended") add(step.model, state === "lost" ? "failed" : "bar", 0, step.waited_ms, state);
    }
    if (step.type === "replied") add(step.model, "bar", step.duration_ms, admitted.get(step.thread));
    if (step.type === "request_failed") {
      const note = step.kind === "interrupted" ? "lost" : undefined;
      add(step.model, "failed", step.duration_ms, admitted.get(step.thread), note);
    }
    if (step.type === "call_ended")
      add(step.tool, step.fault ? "failed" : "completed", step.duration_ms, step.waited_ms);
  }
  return all.sort((a, b) => a.from - b.from);
}
