// Everything that was said and done in a task.

import { parseJson } from "./api.js";
import { attachments } from "./attachments.js";
import { folded, html } from "./dom.js";
import { block, outline } from "./text.js";
import { asText, count, dollars, duration, facts, scoreList, tokens, verdict, waitName } from "./words.js";

/** @import {Child} from "./dom.js" */
/** @import {Step} from "./shapes.js" */

/** What a tool's envelope holds. @param {string} result */
function unwrap(result) {
  const { success, data, error } = parseJson(result);
  return [error, success && outline(data)].filter(Boolean).join("\n");
}

/**
 * The steps as a list of messages, with each result under the call that it answers.
 * @param {string} task Its id. @param {Step[]} steps
 */
export function messages(task, steps) {
  const list = html("ol", { class: "messages", "aria-label": "Messages" });
  /** The calls of each thread's last reply. @type {Map<string | undefined, HTMLElement[]>} */
  const calls = new Map();
  /** The worst case of each thread's last request. @type {Map<string | undefined, number>} */
  const reserved = new Map();

  steps.forEach((step, index) => {
    const key = `${steps[0].at} ${index}`;
    /** @param {string} kind @param {string} who @param {string} note @param {Child[]} body */
    const add = (kind, who, note, ...body) => {
      const about = html("span", { class: "quiet" }, facts(step.thread && `in ${step.thread}`, note));
      const heading = html("p", {}, html("strong", {}, who), " ", about);
      list.append(html("li", { class: step.thread ? `${kind} nested` : kind }, heading, ...body));
    };
    /** @param {import("./shapes.js").Call[]} made */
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
            block(step.prompt || outline(step.input ?? ""), key),
            attachments(task, step.attachments),
          );
        break;
      case "requested": {
        if (step.waited_for && (step.waited_ms ?? 0) >= 1000) {
          add("runtime", "Waited", `${duration(step.waited_ms ?? 0)} for ${waitName(step.waited_for)}`);
        }
        reserved.set(step.thread, step.reserved.usd);
        const worstCase = dollars(step.reserved.usd);
        if (step.pending === "in_flight") add("runtime", step.model, `in flight, ${worstCase} reserved`);
        if (step.pending === "lost") add("fault", step.model, `interrupted, ${worstCase} in doubt`);
        break;
      }
      case "replied": {
        const { parts, usage, stop } = step.reply;
        const note = facts(
          step.reused ? "reused" : duration(step.duration_ms),
          !step.reused && usage && tokens(usage),
          step.cost_usd !== null && dollars(step.cost_usd),
          stop !== undefined && `stopped: ${asText(stop)}`,
          step.cut_off_at === 0 && "a control request or an interrupted hook, so only its cost counts",
          !!step.cut_off_at && `cut off at ${count(step.cut_off_at, "token")} to fit the budget, so void`,
        );
        const text = parts.map((part) => part.text?.text ?? "").join("");
        add("model", step.model, note, block(text, key), ...open(parts.flatMap((part) => part.call ?? [])));
        break;
      }
      case "duplicated":
        add("runtime", "Duplicate", step.row ? `takes the outcome of row ${step.row}` : "its original is gone");
        break;
      case "request_failed": {
        const bill = step.released?.tokens ? "not billed" : `${dollars(reserved.get(step.thread))} in doubt`;
        const took = step.kind !== "interrupted" && duration(step.duration_ms);
        add("fault", step.model, facts(step.kind, took, bill), block(step.message, key));
        break;
      }
      case "unclaimed":
        add("runtime", step.model, `${dollars(step.cost_usd)} for a batch's reply that was no longer needed`);
        break;
      case "written_off":
        add(
          "runtime",
          "Written off",
          `${dollars(step.released.usd)} for ${step.requests ? count(step.requests, "request") : "a batch"} to ${step.model}`,
        );
        break;
      case "call_ended":
        underCall(
          step.call,
          step.fault && html("span", { class: "status failed" }, step.fault),
          step.outcome_unknown &&
            html("p", { class: "problem" }, "Its outcome is unknown: it may have had its effect."),
          block(unwrap(step.result), key, "said code"),
          attachments(task, step.attachments),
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
        else add("done", "Completed", "", "output" in step && block(outline(step.output), key, "said code"));
        break;
      case "edited":
        add("runtime", "Row edited", "no model or tool reads the difference", block(outline(step.input), key));
        break;
      case "scored": {
        const problems = Object.entries(step.problems ?? {}).map(([name, why]) => `${name}: ${why}`);
        add("runtime", "Scored", scoreList(step.scores), block(problems.join("\n"), key));
        break;
      }
    }
  });
  return list;
}
