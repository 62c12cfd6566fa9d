// What a task's steps say of when its requests and calls ran.

/** @import {Span} from "./charts.js" */
/** @import {Step} from "./shapes.js" */

/** The requests and calls of the last attempt, in the order that they began. @param {Step[]} steps */
export function spans(steps) {
  /** @type {Span[]} */
  let all = [];
  /** How long each thread's last request waited. @type {Map<string | undefined, number>} */
  const admitted = new Map();
  for (const step of steps) {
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
      if (step.pending === "lost") add(step.model, "failed", 0, step.waited_ms, "lost");
      if (step.pending === "in_flight") add(step.model, "bar", 0, step.waited_ms, "in flight");
    }
    if (step.type === "replied" && !step.reused) add(step.model, "bar", step.duration_ms, admitted.get(step.thread));
    if (step.type === "request_failed") {
      const note = step.kind === "interrupted" ? "lost" : undefined;
      add(step.model, "failed", step.duration_ms, admitted.get(step.thread), note);
    }
    if (step.type === "call_ended")
      add(step.tool, step.fault ? "failed" : "completed", step.duration_ms, step.waited_ms);
  }
  return all.sort((a, b) => a.from - b.from);
}
