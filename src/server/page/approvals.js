// The calls and questions that wait for a person.

import { getApprovals } from "./api.js";
import { Card } from "./card.js";
import { byId, inputById, say } from "./dom.js";
import { asText, number } from "./words.js";

/** @import {Approval} from "./shapes.js" */

const FIRST_SHOWN = 5;
const MORE_SHOWN = 20;
/** The most that the server lists. */
const MAX_LISTED = 1000;
/** How long a card that was decided elsewhere stays, at least. */
const LINGER_MS = 10_000;

const section = byId("approvals");
const note = byId("approval-note");
const search = inputById("approval-search");

/** Cards are never redrawn or reordered, so what is being typed or read stays put. @type {Map<string, Card>} */
const cards = new Map();
/** Decided on this page. A reply that was already on its way may still list them. @type {Set<string>} */
const decided = new Set();
/** @type {Approval[]} */
let listed = [];
let canApprove = false;
let maxShown = FIRST_SHOWN;
/** Counts requests, so that a slow reply cannot replace a newer one. */
let latest = 0;

/** @param {string} id */
function remove(id) {
  cards.get(id)?.element.remove();
  cards.delete(id);
}

/** @param {Approval} approval */
function add(approval) {
  const card = new Card(approval, canApprove, (words, counted) => {
    decided.add(approval.id);
    if (counted) remove(approval.id);
    note.className = counted ? "quiet" : "problem";
    say(note, words);
    // Not the next card's button, where a second Enter would approve a call unread.
    note.focus({ preventScroll: true });
    show();
  });
  cards.set(approval.id, card);
  byId("approval-list").append(card.element);
}

function holdMovedCards() {
  for (const card of cards.values()) card.holdIfMoved();
}

/** @param {Approval} approval */
function isWanted({ task, tool, question, preview, arguments: given }) {
  const wanted = search.value.trim().toLowerCase();
  return !wanted || [task, tool, question, preview, asText(given)].some((text) => text?.toLowerCase().includes(wanted));
}

/** @param {Approval[]} waiting */
function retireCards(waiting) {
  const ids = new Set(waiting.map(({ id }) => id));
  const isPointedAt = matchMedia("(hover: hover)").matches && section.matches(":hover");
  for (const [id, card] of cards) {
    if (ids.has(id) || card.isSending) continue;
    if (!card.settledAt) card.settle("It was decided elsewhere, or cancelled.");
    else if (!isPointedAt && performance.now() - card.settledAt > LINGER_MS) remove(id);
  }
}

function show() {
  const waiting = listed.filter(({ id }) => !decided.has(id));
  retireCards(waiting);
  const found = waiting.filter(isWanted);
  let shown = found.filter(({ id }) => cards.has(id)).length;
  for (const approval of found) {
    // Cards that linger count too, or a busy queue would add them without end.
    if (shown >= maxShown || cards.size >= 2 * maxShown) break;
    if (cards.has(approval.id)) continue;
    add(approval);
    shown++;
  }
  const all = listed.length < MAX_LISTED ? number(waiting.length) : `${number(MAX_LISTED)} or more`;
  say(byId("approval-count"), waiting.length > shown ? `${shown} of ${all}` : all);
  byId("more-approvals").hidden = shown >= found.length;
  section.hidden = !waiting.length && !cards.size && !note.textContent;
  holdMovedCards();
  return waiting.length ? all : "";
}

/** @param {import("./shapes.js").Overview} overview */
export async function refreshApprovals({ can_approve, job }) {
  const request = ++latest;
  const approvals = await getApprovals();
  if (request !== latest) return;
  listed = approvals;
  canApprove = can_approve;
  for (const id of decided) {
    if (!listed.some((approval) => approval.id === id)) decided.delete(id);
  }
  const waiting = show();
  document.title = `${waiting && `(${waiting}) `}${job} · Regie`;
}

search.addEventListener("input", () => {
  for (const id of cards.keys()) remove(id);
  show();
});
byId("more-approvals").addEventListener("click", () => {
  maxShown += MORE_SHOWN;
  show();
});
// Whatever grows or shrinks above the cards moves them too.
new ResizeObserver(holdMovedCards).observe(document.body);
