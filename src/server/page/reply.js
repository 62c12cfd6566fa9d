// The open task's reply, while the model writes it.

import { getEvents } from "./api.js";
import { byId, draw, html } from "./dom.js";
import { written } from "./text.js";

/** Only the end of a longer one is shown, until it is whole. */
const MAX_CHARS = 20_000;

const panel = byId("reply");

/** @type {AbortController | null} */
let following = null;

/** @param {string} text */
function show(text) {
  panel.hidden = !text;
  draw(panel, text, () => [html("p", { class: "quiet" }, "Being written…"), written(text, "said")]);
}

export function stopFollowing() {
  following?.abort();
  following = null;
  show("");
}

/**
 * Does nothing if a task is being followed already.
 * @param {string} id @param {number} known The steps that are shown. @param {() => Promise<void>} showSteps
 */
export async function followReply(id, known, showSteps) {
  if (following || document.hidden) return;
  const own = new AbortController();
  following = own;
  let text = "";
  try {
    for await (const { name, data } of getEvents(id, known, own.signal)) {
      if (name === "text") text = (text + data.text).slice(-MAX_CHARS);
      else if (text && !data.thread) {
        await showSteps();
        text = "";
      }
      if (own.signal.aborted) return;
      show(text);
    }
  } catch {
    // The next reading of the task reports an outage, or follows it again.
  } finally {
    if (following === own) stopFollowing();
  }
}

// A browser has six connections to a server, for all of its tabs.
document.addEventListener("visibilitychange", stopFollowing);
