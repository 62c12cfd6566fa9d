// The server's API.

/** @import {Approval, Comparison, Controls, Journal, Overview, Session, Submission, Task} from "./shapes.js" */

const TOKEN_KEY = "regie.token";
/** Long enough for the first reading of a very large store. */
const TIMEOUT_MS = 120_000;

/** A reply that is not a success. */
export class ApiError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {Task} task */
export const hasEnded = ({ status }) => status === "completed" || status === "failed";

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;
export const forgetToken = () => sessionStorage.removeItem(TOKEN_KEY);
/** @param {string} token */
export const keepToken = (token) => sessionStorage.setItem(TOKEN_KEY, token);

/**
 * Like `JSON.parse`, but an integer too large for a double keeps its digits when it is written out
 * again. Otherwise a person could approve a call for one 64-bit id while reading another.
 * @param {string} text
 */
export function parseJson(text) {
  const { rawJSON } = /** @type {JSON & {rawJSON?: (source: string) => unknown}} */ (JSON);
  if (!rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  /** @param {string} _key @param {unknown} value @param {{source?: string}} [context] */
  const keepDigits = (_key, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context?.source ? rawJSON(context.source) : value;
  return JSON.parse(text, keepDigits);
}

/** @param {string} path @param {RequestInit} [options] */
async function send(path, options = {}) {
  const headers = new Headers(options.headers);
  if (hasToken()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(TOKEN_KEY)}`);
  const signal = options.signal ?? AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(`v1/${path}`, { ...options, headers, signal, cache: "no-store" });
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  throw new ApiError(response.status, reply?.error?.message ?? `the server answered ${response.status}`);
}

/** @param {string} path @param {object} [body] Makes it a POST. */
async function request(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await send(path, body && post);
  return parseJson((await response.text()) || "null");
}

/** @param {string} id */
const taskPath = (id) => `tasks/${encodeURIComponent(id)}`;

/** @returns {Promise<Overview>} */
export const getOverview = () => request("overview");

/** @param {Record<string, string>} query @returns {Promise<{tasks: Task[], matches: number}>} */
export const getTasks = (query) =>
  request(`tasks?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`);

/** @param {string} id @returns {Promise<Task>} */
export const getTask = (id) => request(taskPath(id));

/** @param {string} id @returns {Promise<Journal>} */
export const getJournal = (id) => request(`${taskPath(id)}/steps`);

/** @param {string} id */
export const cancelTask = (id) => request(`${taskPath(id)}/cancel`, {});

/**
 * The oldest `count` that hold the text `q`, whether there are more of those, and how many wait in all.
 * @param {string} q @param {number} count
 */
export async function getApprovals(q, count) {
  /** @type {Approval[]} */
  const approvals = [];
  for (let after = 0; ; ) {
    const query = new URLSearchParams({ q, after: String(after), limit: String(count - approvals.length) });
    /** @type {{approvals: Approval[], next: number | null, waiting: number}} */
    const page = await request(`approvals?${query}`);
    approvals.push(...page.approvals);
    if (page.next === null || approvals.length >= count)
      return { approvals, hasMore: page.next !== null, waiting: page.waiting };
    after = page.next;
  }
}

/** @param {string} id @param {string} decision @param {string} text */
export const decide = (id, decision, text) =>
  request(`approvals/${encodeURIComponent(id)}`, { decision, text: text || undefined });

/** @param {Submission} submission @returns {Promise<Task>} */
export const submitTask = (submission) => request("tasks", submission);

/** @param {string} id @param {string} sha256 */
export const getAttachment = async (id, sha256) =>
  (await send(`${taskPath(id)}/attachments/${encodeURIComponent(sha256)}`)).blob();

/** @returns {Promise<Session[]>} */
export const getSessions = async () => (await request("sessions")).sessions;

/** @param {string} name */
export const eraseSession = (name) => send(`sessions/${encodeURIComponent(name)}`, { method: "DELETE" });

/** @param {Controls} controls */
export const setControls = (controls) => request("controls", controls);

/** @param {number} offset @returns {Promise<Comparison>} */
export const getComparison = (offset) => request(`comparison?offset=${offset}`);

/**
 * A task's events after its first `known` steps. An `EventSource` could not send the token.
 * @param {string} id @param {number} known @param {AbortSignal} signal
 */
export async function* getEvents(id, known, signal) {
  const headers = known > 0 ? { "Last-Event-ID": String(known - 1) } : undefined;
  const response = await send(`${taskPath(id)}/events`, { headers, signal });
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (reader) {
    const { done, value } = await reader.read();
    if (done) return;
    const events = (unfinished + value).split("\n\n");
    unfinished = events.pop() ?? "";
    for (const event of events) {
      const name = event.match(/^event: ?(\w+)/m)?.[1];
      const data = event.match(/^data: ?([^\n]*)/m)?.[1];
      if (name && data) yield { name, data: parseJson(data) };
    }
  }
}
