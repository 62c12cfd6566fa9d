// Calls and questions that wait for a person.

import { decide, getApprovals } from "./api.js";
import { asText, byId, html, number, quiet, reason, say, taskLink } from "./dom.js";

/** @typedef {import("./api.js").Approval} Approval */

const MAX_SHOWN = 5;
/** The most that the server lists. */
const MAX_LISTED = 1000;

const list = byId("approval-list");
const note = byId("approval-note");

/** Cards are never redrawn or reordered, so what is being typed or read stays put. @type {Map<string, HTMLElement>} */
const cards = new Map();
/** Decided on this page. A reply that was already on its way may still list them. @type {Set<string>} */
const decided = new Set();

/**
 * Spells out characters that are invisible or reorder their neighbours, with which a model could
 * make a call look like another.
 * @param {string} text
 */
const unmasked = (text) =>
  text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);

/** @param {Approval} approval @param {() => void} onDecided */
function controls({ id, task, tool, question }, onDecided) {
  const isQuestion = question !== undefined;
  const label = isQuestion ? "Your answer" : "Reason, if you deny";
  const text = html("input", { type: "text", "aria-label": label, placeholder: label, required: isQuestion });
  const accept = html(
    "button",
    { type: isQuestion ? "submit" : "button", class: "primary" },
    isQuestion ? "Answer" : "Approve",
  );
  const deny = html("button", { type: "button" }, "Deny");
  const fields = html("fieldset", { class: "toolbar" }, text, accept, deny);
  const problem = html("p", { class: "problem", role: "alert", hidden: true });

  /** @param {string} decision @param {string} done */
  const send = async (decision, done) => {
    fields.disabled = true;
    try {
      await decide(id, decision, decision === "approve" ? "" : text.value.trim());
      decided.add(id);
      say(note, `${done} ${tool} for task ${task}.`);
      // Not the next card's button, where a second Enter would approve a call unread.
      note.focus({ preventScroll: true });
      onDecided();
    } catch (error) {
      fields.disabled = false;
      problem.hidden = false;
      say(problem, reason(error));
    }
  };
  const form = html("form", {}, fields, problem);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (isQuestion) send("answer", "Answered");
  });
  // The second half of a double click would land on the card that has moved up.
  if (!isQuestion) accept.addEventListener("click", ({ detail }) => detail < 2 && send("approve", "Approved"));
  deny.addEventListener("click", ({ detail }) => detail < 2 && send("deny", "Denied"));
  return form;
}

/** @param {Approval} approval @param {boolean} canApprove @param {() => void} onDecided */
function card(approval, canApprove, onDecided) {
  const { tool, task, question, preview } = approval;
  const words = question ?? preview;
  return html(
    "li",
    {},
    html(
      "div",
      {},
      html("p", {}, html("strong", {}, question === undefined ? tool : "A question"), " in task ", taskLink(task)),
      words && html("pre", { class: "said" }, unmasked(words)),
      question === undefined && html("pre", { class: "code" }, unmasked(asText(approval.arguments, 2))),
    ),
    canApprove || question !== undefined
      ? controls(approval, onDecided)
      : quiet("Someone with the right to approve has to decide this."),
  );
}

/** @param {boolean} canApprove @param {() => void} onDecided */
export async function refreshApprovals(canApprove, onDecided) {
  const listed = await getApprovals();
  const waiting = listed.filter(({ id }) => !decided.has(id));
  const ids = new Set(waiting.map(({ id }) => id));
  for (const [id, element] of cards) {
    if (ids.has(id)) continue;
    element.remove();
    cards.delete(id);
  }
  for (const approval of waiting) {
    if (cards.size >= MAX_SHOWN) break;
    if (!cards.has(approval.id)) cards.set(approval.id, list.appendChild(card(approval, canApprove, onDecided)));
  }
  const all = listed.length < MAX_LISTED ? number(waiting.length) : `${number(MAX_LISTED)} or more`;
  say(byId("approval-count"), waiting.length > cards.size ? `the first ${cards.size} of ${all}` : all);
  byId("approvals").hidden = !waiting.length && !decided.size;
  document.title = waiting.length ? `(${all}) Regie` : "Regie";
}
