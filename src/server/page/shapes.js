// The shapes of what the server's API takes and returns. Only the type checker reads this file.

/**
 * @typedef {{input_tokens: number, output_tokens: number, cache_read_tokens: number}} Usage
 * @typedef {{kind: string, message: string}} Failure
 * @typedef {Failure & {count: number, examples: string[], detail?: string | null}} FailureGroup
 * @typedef {{p50_ms: number, p90_ms: number, p99_ms: number, buckets: [number, number][]}} Latencies
 * @typedef {{id: string, task: string, tool: string, arguments: unknown, preview?: string, question?: string}} Approval
 * @typedef {{name: string, arguments: string}} Call
 * @typedef {{tool: string, arguments: unknown, idempotency_key: string}} UnknownOutcome
 * @typedef {{parts: {text?: {text: string}, call?: Call}[], stop?: unknown, usage?: Usage}} Reply
 * @typedef {{sha256: string, name: string, bytes: number, width: number}} Attachment
 * @typedef {{name: string, tasks: number, last_at: number, cost_usd: number}} Session
 * @typedef {Record<string, number | null>} Scores
 * @typedef {{mean: number | null, low: number | null, high: number | null, rows: number, correct: number | null,
 *   unscored: number}} ScoreSummary
 * @typedef {{paused?: boolean, budget_usd?: number, concurrency?: number}} Controls
 * @typedef {{input: unknown, agent?: string, session?: string, id?: string, attachments: string[]}} Submission
 * @typedef {"approve" | {deny?: string | null, answer?: string}} Decision
 */

/**
 * @typedef {object} Progress
 * @property {number | null} total
 * @property {number} tasks_per_second
 * @property {number | null} budget_usd
 * @property {number | null} projected_usd
 * @property {{live: number, in_flight: number, concurrency: number, waiting: Record<string, number>}} stats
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
 * @property {Record<string, ScoreSummary>} scores
 * @property {{rows: number, cost_usd: number} | null} projection
 * @property {{model: string, requests: number, sent_at: number}[]} [open_batches]
 * @property {number} [tier_saving_usd]
 * @property {Progress | null} live
 */

/**
 * @typedef {object} Overview
 * @property {string} job
 * @property {string} store_id
 * @property {string | null} compared_with
 * @property {{state: "running" | "draining" | "finished" | "stopped" | "interrupted", reason: string | null}} run
 * @property {string[]} agents
 * @property {boolean} read_only
 * @property {boolean} can_approve
 * @property {boolean} can_control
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
 * @property {"queued" | "running" | "waiting" | "interrupted" | null} phase
 * @property {boolean} [input_differs] Only in the answer to a submission.
 * @property {unknown} output
 * @property {Scores} [scores]
 * @property {Failure | null} error
 * @property {UnknownOutcome[]} [unknown_outcomes] Not in a list of tasks.
 * @property {number | null} tool_errors
 * @property {Usage | null} usage
 * @property {number | null} cost_usd
 * @property {boolean | null} cost_estimated
 * @property {number | null} billed_usd
 * @property {number | null} answer_cost_usd
 * @property {number | null} duration_ms
 */

/**
 * @typedef {{at: number, thread?: string, pending?: "in_flight" | "in_batch" | "lost"} & (
 *   | {type: "started", agent: string, prompt: string, history?: string[], call?: Call, input?: unknown,
 *      attachments?: Attachment[]}
 *   | {type: "traced", traceparent: string}
 *   | {type: "requested", model: string, reserved: {usd: number}, waited_ms?: number, waited_for?: string}
 *   | {type: "replied", model: string, reply: Reply, cost_usd: number | null, cut_off_at?: number,
 *      duration_ms: number, reused?: {cost_usd: number | null}}
 *   | {type: "duplicated", row: string}
 *   | {type: "request_failed", model: string, kind: string, message: string, released?: {tokens: number, usd: number},
 *      duration_ms: number}
 *   | {type: "written_off", model: string, requests: number, released: {usd: number}}
 *   | {type: "unclaimed", model: string, cost_usd: number}
 *   | {type: "call_started", call: number}
 *   | {type: "call_ended", call: number, tool: string, result: string, fault?: string, duration_ms?: number,
 *      waited_ms?: number, outcome_unknown?: boolean, detail?: string, attachments?: Attachment[]}
 *   | {type: "asked", call: number, approval: Approval}
 *   | {type: "decided", call: number, id: string, decision: Decision}
 *   | {type: "nudged", text: string}
 *   | {type: "compacted", messages: number, note: string}
 *   | {type: "escalated", trigger: unknown}
 *   | {type: "handed_off", agent: string}
 *   | {type: "ended", output?: unknown, error?: Failure}
 *   | {type: "edited", input: unknown}
 *   | {type: "scored", scores: Scores, problems?: Record<string, string>}
 * )} Step
 */

/** @typedef {{steps: Step[], money: {billed: number, in_doubt: number, reserved: number}}} Journal */

/**
 * @typedef {{a: number | null, b: number | null, difference: number | null, low: number | null, high: number | null,
 *   higher: number, lower: number, missing: number, is_rate: boolean, rows_to_settle: number | null}} Difference
 * @typedef {{unpaired: number, failed: number}} ComparedStore
 * @typedef {Pick<Task, "id" | "output" | "error" | "scores" | "answer_cost_usd">} ResultLine
 * @typedef {{rows: number, scores: Record<string, Difference>, cost_usd: Difference, equal_outputs: number | null,
 *   judge_cost_usd: Difference, different_inputs: number, edited_rows: number,
 *   job_differences: string[], a: ComparedStore, b: ComparedStore}} ComparisonSummary
 * @typedef {{summary: ComparisonSummary, rows: {id: string, a: ResultLine, b: ResultLine}[], more: boolean}} Comparison
 */

export {};
