// The server's API, and the shapes of what it returns.

/**
 * @typedef {{input_tokens: number, output_tokens: number, cache_read_tokens: number}} Usage
 * @typedef {{kind: string, message: string}} Failure
 * @typedef {Failure & {count: number, examples: string[], detail?: string | null}} FailureGroup
 * @typedef {{p50_ms: number, p90_ms: number, p99_ms: number, buckets: [number, number][]}} Latencies
 * @typedef {{id: string, task: string, tool: string, arguments: unknown, preview?: string, question?: string}} Approval
 * @typedef {{name: string, arguments: string}} Call
 * @typedef {{parts: {text?: {text: string}, call?: Call}[], stop?: unknown, usage?: Usage}} Reply
 * @typedef {"approve" | {deny?: string | null, answer?: string}} Decision
 */

/**
 * @typedef {object} Progress
 * @property {number | null} total
 * @property {number} tasks_per_second
 * @property {number | null} budget_usd
 * @property {number | null} projected_usd
 * @property {{live: number, in_flight: number, waiting: Record<string, number>}} stats
 */

/**
 * @typedef {object} Report
 * @property {number | null} total
 * @property {number} tasks
 * @property {number} completed
 * @property {number} failed
 * @property {number} waiting_calls
 * @property {Usage} usage
 * @property {number | null} cost_usd
 * @property {number} billed_usd
 * @property {number} estimated_usd In doubt.
 * @property {number} reserved_usd
 * @property {boolean} simulated
 * @property {number | null} [budget_usd]
 * @property {Record<string, {requests: number, errors: Record<string, number>, latency: Latencies}>} models
 * @property {Record<string, {calls: number, errors: number, failures: FailureGroup[], latency: Latencies}>} tools
 * @property {Record<string, number>} cost_by_cause
 * @property {FailureGroup[]} failures
 * @property {Latencies} task_latency
 * @property {Record<string, number>} waited_ms
 * @property {{task: string, tool: string, arguments: unknown}[]} unknown_outcomes
 * @property {Record<string, [number, number]>} timeline
 * @property {number} timeline_step_ms
 * @property {Progress | null} live
 */

/**
 * @typedef {object} Overview
 * @property {string[]} agents
 * @property {boolean} read_only
 * @property {boolean} can_approve
 * @property {string} jaeger_url
 * @property {boolean} paused
 * @property {Record<string, string | null>} unavailable
 * @property {Report | null} report
 */

/**
 * From `output` on, the fields are null until the task has ended.
 * @typedef {object} Task
 * @property {string} id
 * @property {string} agent
 * @property {string | null} session
 * @property {number} started_at
 * @property {"running" | "waiting" | "completed" | "failed"} status
 * @property {unknown} output
 * @property {Failure | null} error
 * @property {number | null} tool_errors
 * @property {Usage | null} usage
 * @property {number | null} cost_usd
 * @property {boolean | null} cost_estimated
 * @property {number | null} duration_ms
 */

/**
 * @typedef {{at: number, thread?: string} & (
 *   | {type: "started", agent: string, prompt: string, history?: string[], call?: Call, input?: unknown}
 *   | {type: "traced", traceparent: string}
 *   | {type: "requested", model: string, reserved: {usd: number}, waited_ms?: number, waited_for?: string}
 *   | {type: "replied", model: string, reply: Reply, cost_usd: number | null, cut_off_at?: number,
 *      duration_ms: number}
 *   | {type: "request_failed", model: string, kind: string, message: string, released?: {tokens: number},
 *      duration_ms: number}
 *   | {type: "written_off", model: string, requests: number, released: {usd: number}}
 *   | {type: "call_started", call: number}
 *   | {type: "call_ended", call: number, tool: string, result: string, fault?: string, duration_ms?: number,
 *      waited_ms?: number, outcome_unknown?: boolean, detail?: string}
 *   | {type: "asked", call: number, approval: Approval}
 *   | {type: "decided", call: number, id: string, decision: Decision}
 *   | {type: "nudged", text: string}
 *   | {type: "compacted", messages: number, note: string}
 *   | {type: "escalated", trigger: unknown}
 *   | {type: "handed_off", agent: string}
 *   | {type: "ended", output?: unknown, error?: Failure}
 * )} Step
 */

const TOKEN_KEY = "regie.token";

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

/** @param {string} path @param {object} [body] Makes it a POST. */
async function request(path, body) {
  const headers = new Headers();
  if (hasToken()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(TOKEN_KEY)}`);
  if (body) headers.set("Content-Type", "application/json");
  const response = await fetch(`v1/${path}`, {
    method: body ? "POST" : "GET",
    headers,
    body: JSON.stringify(body),
    cache: "no-store",
  });
  if (!response.ok) {
    const reply = await response.json().catch(() => null);
    throw new ApiError(response.status, reply?.error?.message ?? `the server answered ${response.status}`);
  }
  return parseJson((await response.text()) || "null");
}

/** @param {string} id */
const taskPath = (id) => `tasks/${encodeURIComponent(id)}`;

/** @returns {Promise<Overview>} */
export const getOverview = () => request("overview");

/** @param {Record<string, string>} query @returns {Promise<{tasks: Task[], next: string | number | null}>} */
export const getTasks = (query) =>
  request(`tasks?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`);

/** @param {string} id @returns {Promise<Task>} */
export const getTask = (id) => request(taskPath(id));

/** @param {string} id @returns {Promise<Step[]>} */
export const getSteps = async (id) => (await request(`${taskPath(id)}/steps`)).steps;

/** @param {string} id */
export const cancelTask = (id) => request(`${taskPath(id)}/cancel`, {});

/** @returns {Promise<Approval[]>} */
export const getApprovals = async () => (await request("approvals")).approvals;

/** @param {string} id @param {string} decision @param {string} text */
export const decide = (id, decision, text) =>
  request(`approvals/${encodeURIComponent(id)}`, { decision, text: text || undefined });
