// One call or question that waits for a person, and their decision on it.

import { act, problemLine } from "./actions.js";
import { taskLink } from "./address.js";
import { ApiError, decide, getJournal } from "./api.js";
import { html, quiet } from "./dom.js";
import { unmasked, written } from "./text.js";
import { asText, verdict } from "./words.js";

/** @import {Approval} from "./shapes.js" */

/** Longer than it takes a hand to notice that its target has changed. */
const STEADY_MS = 1000;

export class Card {
  /** When it turned out to have been decided elsewhere, or 0. */
  settledAt = 0;
  /** Its place in the document when it was last looked at. */
  #top = Number.NaN;
  #steadying = 0;
  #problem = problemLine();

  /** @param {Approval} approval @param {boolean} canApprove @param {(words: string, counted: boolean) => void} onSent */
  constructor(approval, canApprove, onSent) {
    const { tool, task, question, preview } = approval;
    const isQuestion = question !== undefined;
    this.approval = approval;
    this.onSent = onSent;

    const label = isQuestion ? "Your answer" : "Reason, if you deny";
    this.text = html("input", {
      type: "text",
      "aria-label": label,
      placeholder: label,
      required: isQuestion,
      dir: "auto",
    });
    const accept = html(
      "button",
      { type: isQuestion ? "submit" : "button", class: "primary" },
      isQuestion ? "Answer" : "Approve",
    );
    const deny = html("button", { type: "button" }, "Deny");
    this.buttons = [accept, deny];
    this.fields = html("fieldset", { class: "toolbar" }, this.text, accept, deny);
    const form = html("form", {}, this.fields, this.#problem);
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (isQuestion) this.#send("answer", "Answered");
    });
    if (!isQuestion) accept.addEventListener("click", () => accept.ariaDisabled || this.#send("approve", "Approved"));
    deny.addEventListener("click", () => deny.ariaDisabled || this.#send("deny", "Denied"));
    this.controls = canApprove || isQuestion ? form : quiet("Someone with the right to approve has to decide this.");

    const words = question ?? preview;
    const link = taskLink(task);
    link.textContent = unmasked(task);
    const about = html(
      "div",
      {},
      html("p", { class: "name" }, html("strong", {}, isQuestion ? "A question" : unmasked(tool)), " in task ", link),
      words && written(unmasked(words), "said"),
      !isQuestion && written(unmasked(asText(approval.arguments, 2)), "code"),
    );
    this.element = html("li", {}, about, this.controls);
  }

  get isSending() {
    return this.fields.disabled;
  }

  /** A card that has just appeared or moved takes no click, which was meant for whatever was there before. */
  holdIfMoved() {
    const top = this.element.offsetTop;
    if (top === this.#top) return;
    this.#top = top;
    const buttons = this.buttons.filter((button) => button.type === "button");
    for (const button of buttons) button.ariaDisabled = "true";
    clearTimeout(this.#steadying);
    this.#steadying = setTimeout(() => {
      for (const button of buttons) button.ariaDisabled = null;
    }, STEADY_MS);
  }

  /** Says `words` in place of the buttons. The card keeps its height, so that no other moves. @param {string} words */
  settle(words, kind = "quiet") {
    this.settledAt = performance.now();
    this.element.style.height = `${this.element.getBoundingClientRect().height}px`;
    this.element.className = "settled";
    const outcome = html("p", { class: "clip" }, html("span", { class: kind }, words));
    this.controls.replaceWith(outcome);
  }

  /** What the journal says was decided. It has nothing until a run has taken the decision up. */
  async #otherDecision() {
    const journal = await getJournal(this.approval.task).catch(() => null);
    for (const step of journal?.steps ?? []) {
      if (step.type === "decided" && step.id === this.approval.id)
        return ` The decision that counts: ${verdict(step.decision)}`;
    }
    return "";
  }

  /** @param {string} decision @param {string} done */
  #send(decision, done) {
    const { id, tool, task } = this.approval;
    act(this.fields, this.#problem, async () => {
      try {
        await decide(id, decision, decision === "approve" ? "" : this.text.value.trim());
        this.onSent(`${done} ${tool} for task ${task}.`, true);
      } catch (error) {
        if (!(error instanceof ApiError && error.status === 404)) throw error;
        const other = await this.#otherDecision();
        this.settle(`Not ${done.toLowerCase()}: you were too late.`, "problem");
        this.onSent(`Not ${done.toLowerCase()}: ${tool} for task ${task} was no longer waiting.${other}`, false);
      }
    });
  }
}
