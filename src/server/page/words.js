// Numbers, money, times and causes, in words.

/** @param {(string | false | null | undefined)[]} parts */
export const facts = (...parts) => parts.filter(Boolean).join(" · ");

/** @param {number} value */
export const number = (value) => value.toLocaleString("en-US", { maximumFractionDigits: value < 10 ? 2 : 0 });

/** @param {number} value */
export const compact = (value) => value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value @param {string} noun */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number | null | undefined} usd @returns {string} */
export function dollars(usd) {
  if (usd === null || usd === undefined) return "unknown";
  if (usd < 0) return `-${dollars(-usd)}`;
  if (usd > 0 && usd < 0.01) return `$${usd.toLocaleString("en-US", { maximumSignificantDigits: 3 })}`;
  const digits = usd === 0 || usd >= 0.1 ? 2 : 4;
  return `$${usd.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

/** What to call the money that these models' replies cost. @param {string[]} models */
export function billedWord(models) {
  const simulated = models.filter((model) => model.startsWith("sim/")).length;
  if (!simulated) return "billed";
  return simulated === models.length ? "simulated" : "billed or simulated";
}

/** @param {number | null | undefined} value @param {boolean} [isRate] Whether it is a share of the rows. */
export function score(value, isRate = false) {
  if (value === null || value === undefined) return "none";
  return isRate ? `${(100 * value).toFixed(1)}%` : value.toLocaleString("en-US", { maximumSignificantDigits: 4 });
}

/** @param {import("./shapes.js").Scores} [scores] */
export const scoreList = (scores = {}) =>
  facts(...Object.entries(scores).map(([name, value]) => `${name} ${score(value)}`));

/** @param {number} ms */
export function duration(ms) {
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  if (ms < 59_950) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 3_597_000 ? `${(ms / 60_000).toFixed(1)} min` : `${(ms / 3_600_000).toFixed(1)} h`;
}

/** @param {number} at */
export const clock = (at) => new Date(at).toLocaleTimeString([], { hourCycle: "h23" });

/** @param {number} at */
export const date = (at) =>
  new Date(at).toLocaleString([], { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

/** @param {import("./shapes.js").Decision} decision */
export function verdict(decision) {
  if (decision === "approve") return "Approved.";
  if (decision.answer !== undefined) return `Answered: ${decision.answer}`;
  return decision.deny ? `Denied: ${decision.deny}` : "Denied.";
}

/** @param {import("./shapes.js").Usage} usage */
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
