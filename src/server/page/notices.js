// How the run stands, and what holds it up. Every user sees this.

import { byId, draw, html } from "./dom.js";
import { inline } from "./text.js";

/** @import {Overview} from "./shapes.js" */

/** The class and the word for the header. @param {Overview} overview @returns {[string, string]} */
export function runState({ run, paused, read_only }) {
  switch (run.state) {
    case "running":
      if (paused) return ["waiting", "Paused"];
      return ["running", read_only ? "Running" : "Serving"];
    case "draining":
      return ["waiting", "Stopping"];
    case "finished":
      return ["completed", "Finished"];
    case "stopped":
      return ["failed", "Stopped early"];
    case "interrupted":
      return ["failed", "Interrupted"];
  }
}

/** @param {Overview} overview */
function advice({ run, paused, can_control }) {
  switch (run.state) {
    case "running":
      return paused && `Nothing new is sent until ${can_control ? "you resume" : "an admin resumes"} the run.`;
    case "draining":
      return "No new task is taken. What does not end in time waits for the next start.";
    case "finished":
      return false;
    case "stopped":
      return "To resume, fix the cause and run the same command again. What has ended is kept.";
    case "interrupted":
      return "The run was killed, or its machine went down. To resume, run the same command again. What has ended is kept.";
  }
}

/** @param {Overview} overview */
export function showNotices(overview) {
  const { run, unavailable } = overview;
  const [kind, word] = runState(overview);
  const next = advice(overview);
  byId("notices").hidden = !next && !Object.keys(unavailable).length;
  draw(byId("notices"), [word, run, next, unavailable], () => [
    next &&
      html(
        "p",
        {},
        html("span", { class: `status ${kind}` }, word),
        run.reason && ": ",
        run.reason && inline(run.reason),
      ),
    next && html("p", { class: "quiet" }, next),
    ...Object.entries(unavailable).map(([name, why]) =>
      html(
        "p",
        {},
        html("span", { class: "status failed" }, `${name} is unavailable`),
        why && ": ",
        why && inline(why),
      ),
    ),
  ]);
}
