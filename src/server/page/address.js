// The address says what is shown, so that it can be shared and gone back to.

import { html } from "./dom.js";

/** What decides which rows the list has, and in what order. */
export const NO_FILTERS = { state: "", q: "", session: "", calls: "", sort: "" };

/** `page` is the list's page, and `differences` the comparison's. */
const EMPTY = { ...NO_FILTERS, page: "", differences: "", task: "" };

/** @returns {typeof EMPTY} */
export function route() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const known = [...fields].filter(([name]) => Object.hasOwn(EMPTY, name));
  return { ...EMPTY, ...Object.fromEntries(known) };
}

/** The present address with some fields changed. A new filter starts on the first page. @param {Partial<typeof EMPTY>} changes */
export function link(changes) {
  const fields = { ...route(), ...changes };
  if (Object.keys(changes).some((name) => name in NO_FILTERS)) fields.page = "";
  return `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value))}`;
}

/** A page's number, from 1, whatever the address holds. @param {string} field */
export const pageNumber = (field) => (/^[1-9]\d{0,6}$/.test(field) ? Number(field) : 1);

/** @param {string} id */
export const taskLink = (id) =>
  html("a", { href: link({ task: id }), "data-key": `task ${id}`, "data-task": id, dir: "auto" }, id);

// Some links are never drawn again, and would lead back to the filters and page of their time.
addEventListener("hashchange", () => {
  for (const anchor of document.querySelectorAll("a")) {
    if (anchor.dataset.task) anchor.href = link({ task: anchor.dataset.task });
  }
});
