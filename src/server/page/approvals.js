// The calls and questions that wait for a person.

import { ACTED } from "./actions.js";
import { getApprovals } from "./api.js";
import { Card } from "./card.js";
import { byId, inputById, say } from "./dom.js";
import { number } from "./words.js";

/** @import {Approval} from "./shapes.js" */

const FIRST_SHOWN = 5;
const MORE_SHOWN = 20;
/** How long a card that was decided elsewhere stays, at least. */
const LINGER_MS = 10_000;

const section = byId("approvals");
const note = byId("approval-note");
const search = inputById("approval-search");

/** Cards are never redrawn or reordered, so what is being typed or read stays put. @type {Map<string, Card>} */
const cards = new Map();
/** Decided on this page. A reply that was already on its way may still list them. @type {Set<string>} */
const decided = new Set();
/** What the server last listed. @type {Awaited<ReturnType<typeof getApprovals>>} */
let listed = { approvals: [], hasMore: false, waiting: 0 };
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
  const found = listed.approvals.filter(({ id }) => !decided.has(id));
  const waiting = listed.waiting - (listed.approvals.length - found.length);
  retireCards(found);
  let shown = found.filter(({ id }) => cards.has(id)).length;
  for (const approval of found) {
    // Cards that linger count too, or a busy queue would add them without end.
    if (shown >= maxShown || cards.size >= 2 * maxShown) break;
    if (cards.has(approval.id)) continue;
    add(approval);
    shown++;
  }
  say(byId("approval-count"), waiting > shown ? `${shown} of ${number(waiting)}` : number(waiting));
  byId("more-approvals").hidden = shown >= found.length && !listed.hasMore;
  section.hidden = !waiting && !cards.size && !note.textContent;
  holdMovedCards();
  return waiting ? number(waiting) : "";
}

/** @param {import("./shapes.js").Overview} overview */
export async function refreshApprovals({ can_approve, job }) {
  const request = ++latest;
  // More than are shown, so that "Show more" and a decision have the next cards at hand.
  const approvals = await getApprovals(search.value.trim(), maxShown + MORE_SHOWN + decided.size);
  if (request !== latest) return;
  listed = approvals;
  canApprove = can_approve;
  for (const id of decided) {
    if (!listed.approvals.some((approval) => approval.id === id)) decided.delete(id);
  }
  const waiting = show();
  document.title = `${waiting && `(${waiting}) `}${job} · Regie`;
}

search.addEventListener("input", () => {
  for (const id of cards.keys()) remove(id);
  listed = { ...listed, approvals: [], hasMore: false };
  // A reply that is on its way is for the text before.
  latest++;
  show();
  dispatchEvent(new Event(ACTED));
});
byId("more-approvals").addEventListener("click", () => {
  maxShown += MORE_SHOWN;
  show();
});
// Whatever grows or shrinks above the cards moves them too.
new ResizeObserver(holdMovedCards).observe(document.body);
