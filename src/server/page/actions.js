// What a person asks the server to do, and what they are told if it fails.

import { ApiError } from "./api.js";
import { html, say } from "./dom.js";
import { reason } from "./words.js";

/** Fired on the window after an action, so that the page shows its effect at once. */
export const ACTED = "acted";

export const problemLine = () => html("p", { class: "problem", role: "alert" });

/**
 * Runs `action` with `control` switched off, and switches it on again whatever happens.
 * @param {HTMLElement & {disabled: boolean}} control @param {HTMLElement} problem @param {() => Promise<unknown>} action
 */
export async function act(control, problem, action) {
  const focused = document.activeElement;
  control.disabled = true;
  say(problem, "");
  try {
    await action();
    dispatchEvent(new Event(ACTED));
  } catch (error) {
    const isUnreached = error instanceof TypeError || error instanceof DOMException;
    say(problem, isUnreached ? "The server did not reply, so this may not have been done." : reason(error));
    problem.toggleAttribute("data-outage", isUnreached || (error instanceof ApiError && error.status >= 500));
  } finally {
    control.disabled = false;
    if (focused instanceof HTMLElement && document.activeElement === document.body)
      focused.focus({ preventScroll: true });
  }
}

/** Once the server is back, the page shows what was done and what was not. */
export function clearOutageProblems() {
  for (const problem of document.querySelectorAll("[data-outage]")) say(problem, "");
}
