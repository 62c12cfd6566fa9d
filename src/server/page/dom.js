// Building elements. Strings only ever become text nodes or attribute values.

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

/** An input of index.html. @param {string} id */
export const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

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

/** @param {Child[]} children */
export const quiet = (...children) => html("p", { class: "quiet" }, ...children);

/** A tool's output, behind its title. @param {string} title @param {string} text @param {string} key */
export const folded = (title, text, key) =>
  html("details", {}, html("summary", { "data-key": key }, title), html("pre", { class: "code" }, text));

/** @param {import("./shapes.js").Task} task */
export function status(task) {
  const state = task.phase ?? task.status;
  return html("span", { class: `status ${state}` }, task.error?.kind ?? state);
}

/** A name and its figures in each row. @param {string[]} headings @param {string[][]} rows */
export function table(headings, rows) {
  const cells = (/** @type {"th" | "td"} */ tag, /** @type {string[]} */ texts) =>
    html("tr", {}, ...texts.map((text, i) => html(tag, i ? { class: "number" } : { title: text }, text)));
  return html(
    "table",
    { class: "small" },
    html("thead", {}, cells("th", headings)),
    html("tbody", {}, ...rows.map((row) => cells("td", row))),
  );
}
