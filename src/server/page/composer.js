// The form that submits a task, or the next message of a session.

import { act } from "./actions.js";
import { link } from "./address.js";
import { parseJson, submitTask } from "./api.js";
import { byId, draw, html, inputById } from "./dom.js";
import { reason } from "./words.js";

/** The server takes a body of 2 MiB, and Base64 adds a third. */
const MAX_ATTACHED_BYTES = 1_500_000;

const form = /** @type {HTMLFormElement} */ (byId("composer"));
const fields = /** @type {HTMLFieldSetElement} */ (byId("composer-fields"));
const agents = /** @type {HTMLSelectElement} */ (byId("new-agent"));
const message = /** @type {HTMLTextAreaElement} */ (byId("new-input"));
const session = inputById("new-session");
const files = inputById("new-files");
const id = inputById("new-id");

/** @param {File} file @returns {Promise<string>} */
function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}

function input() {
  if (!inputById("new-is-json").checked) return message.value;
  try {
    return parseJson(message.value);
  } catch (error) {
    throw new Error(`The fields are not JSON: ${reason(error)}`);
  }
}

async function submit() {
  const chosen = [...(files.files ?? [])];
  if (chosen.reduce((sum, file) => sum + file.size, 0) > MAX_ATTACHED_BYTES) {
    throw new Error("The attachments may have 1.5 MB in all.");
  }
  const task = await submitTask({
    input: input(),
    agent: agents.value || undefined,
    session: session.value.trim() || undefined,
    id: id.value.trim() || undefined,
    attachments: await Promise.all(chosen.map(dataUrl)),
  });
  if (task.input_differs) throw new Error(`Nothing was sent: task ${task.id} exists, with another input.`);
  for (const field of [message, files, id]) field.value = "";
  location.assign(link({ task: task.id }));
}

/** @param {string} name @param {string} agent That of its last task. */
export function continueSession(name, agent) {
  session.value = name;
  agents.value = agent;
  message.focus();
}

/** @param {import("./shapes.js").Overview} overview */
export function showComposer(overview) {
  form.hidden = overview.read_only;
  draw(agents, overview.agents, () => [
    html("option", { value: "" }, "the job's agent"),
    ...overview.agents.map((name) => html("option", { value: name }, name)),
  ]);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  act(fields, byId("composer-problem"), submit);
});
message.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
