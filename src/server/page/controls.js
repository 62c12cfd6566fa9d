// Pausing a live run, and changing its budget and concurrency.

import { act } from "./actions.js";
import { setControls } from "./api.js";
import { byId, inputById, say } from "./dom.js";
import { dollars, facts, number } from "./words.js";

const form = byId("controls");
const fields = /** @type {HTMLFieldSetElement} */ (byId("control-fields"));
const budget = inputById("budget");
const concurrency = inputById("concurrency");
const problem = byId("control-problem");
const note = byId("control-note");

let isPaused = false;

/** Shows the run's value, unless another has been typed. @param {HTMLInputElement} input @param {number | null | undefined} value */
function follow(input, value) {
  const isEdited = input.value !== input.defaultValue || input === document.activeElement;
  if (isEdited) return;
  input.defaultValue = String(value ?? "");
  input.value = input.defaultValue;
}

/** Only what was changed is sent, so that it cannot undo what someone else has set. @param {HTMLInputElement} input */
const edited = (input) => (input.value === "" || input.value === input.defaultValue ? undefined : input.valueAsNumber);

async function apply() {
  const changes = { budget_usd: edited(budget), concurrency: edited(concurrency) };
  const words = facts(
    changes.budget_usd !== undefined && `budget ${dollars(changes.budget_usd)}`,
    changes.concurrency !== undefined && `concurrency ${number(changes.concurrency)}`,
  );
  say(note, "");
  if (words) await setControls(changes);
  for (const input of [budget, concurrency]) input.defaultValue = input.value;
  say(note, words ? `Set for this run: ${words}` : "Nothing was changed.");
}

/** @param {import("./shapes.js").Overview} overview */
export function showControls({ can_control, run, paused, report }) {
  form.hidden = !can_control || run.state !== "running";
  isPaused = paused;
  say(byId("pause"), paused ? "Resume" : "Pause");
  follow(budget, report?.live?.budget_usd ?? report?.budget_usd);
  follow(concurrency, report?.live?.stats.concurrency);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  act(fields, problem, apply);
});
byId("pause").addEventListener("click", () => act(fields, problem, () => setControls({ paused: !isPaused })));
