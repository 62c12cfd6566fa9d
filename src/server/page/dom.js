// Building elements and wording values. Strings only ever become text nodes or attribute values.

/**
 * @typedef {Node | string | null | undefined | false} Child
 * @typedef {Record<string, string | number | boolean | undefined>} Attributes
 */

/** @param {Child[]} children */
const present = (children) => /** @type {(Node | string)[]} */ (children.filter(Boolean));

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...present(children));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {Child[]} children
 */
export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** An element of index.html. @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** Sets text only if it differs, so that a screen reader does not repeat it. @param {Element} element @param {string} text */
export function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @type {WeakMap<Element, string>} */
const drawn = new WeakMap();

/**
 * Replaces what `parent` holds, unless it was last drawn from the same `data`. Elements with a
 * `data-key` keep their focus and stay unfolded.
 * @param {Element} parent @param {unknown} data @param {() => Child[]} build
 */
export function draw(parent, data, build) {
  const signature = JSON.stringify(data);
  if (drawn.get(parent) === signature) return;
  drawn.set(parent, signature);
  const keyed = () => /** @type {NodeListOf<HTMLElement>} */ (parent.querySelectorAll("[data-key]"));
  const before = new Map([...keyed()].map((element) => [element.dataset.key, element]));
  const focused = document.activeElement;
  parent.replaceChildren(...present(build()));
  for (const element of keyed()) {
    const old = before.get(element.dataset.key);
    if (old?.parentElement?.matches("details[open]")) element.parentElement?.setAttribute("open", "");
    if (old === focused) element.focus({ preventScroll: true });
  }
}

/** What the address says is shown, so that it can be bookmarked and gone back to. */
export function route() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const field = (/** @type {string} */ name) => fields.get(name) ?? "";
  return { state: field("state"), q: field("q"), session: field("session"), task: field("task") };
}

/** The present address with some fields changed. @param {Partial<ReturnType<typeof route>>} changes */
export const link = (changes) =>
  `#${new URLSearchParams(Object.entries({ ...route(), ...changes }).filter(([, value]) => value))}`;

/** @param {string} id */
export const taskLink = (id) => html("a", { href: link({ task: id }), "data-key": `task ${id}` }, id);

/** @param {Child[]} children */
export const quiet = (...children) => html("p", { class: "quiet" }, ...children);

/** A tool's output, behind its title. @param {string} title @param {string} text @param {string} key */
export const folded = (title, text, key) =>
  html("details", {}, html("summary", { "data-key": key }, title), html("pre", { class: "code" }, text));

/** @param {(string | false | null | undefined)[]} parts */
export const facts = (...parts) => parts.filter(Boolean).join(" · ");

/** @param {import("./api.js").Task} task */
export const status = (task) => html("span", { class: `status ${task.status}` }, task.error?.kind ?? task.status);

/** @param {number} value */
export const number = (value) => value.toLocaleString("en-US", { maximumFractionDigits: value < 10 ? 2 : 0 });

/** @param {number} value */
export const compact = (value) => value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value @param {string} noun */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number | null | undefined} usd */
export function dollars(usd) {
  if (usd === null || usd === undefined) return "unknown";
  if (usd > 0 && usd < 0.0001) return "<$0.0001";
  const digits = usd === 0 || usd >= 0.1 ? 2 : 4;
  return `$${usd.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  if (ms < 59_950) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 3_597_000 ? `${(ms / 60_000).toFixed(1)} min` : `${(ms / 3_600_000).toFixed(1)} h`;
}

/** @param {number} at */
export const clock = (at) => new Date(at).toLocaleTimeString([], { hourCycle: "h23" });

/** @param {import("./api.js").Usage} usage */
export const tokens = (usage) => `${number(usage.input_tokens)} tokens in, ${number(usage.output_tokens)} out`;

/** Text as it is, and anything else as JSON. @param {unknown} value @param {number} [indent] */
export const asText = (value, indent) => (typeof value === "string" ? value : JSON.stringify(value, null, indent));

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));

/** @type {Record<string, string>} */
const WAITS = {
  budget: "budget",
  request_rate: "request rate",
  token_rate: "token rate",
  in_flight: "requests in flight",
  retry_after: "Retry-After",
  outage: "provider failures",
  cache_warmup: "cache warm-up",
  tool_limit: "tool limits",
  tool_outage: "tool failures",
  rejection: "the cause of a refusal",
  paused: "the end of a pause",
};

/** @param {string} wait */
export const waitName = (wait) => WAITS[wait] ?? wait;
