// The job as a whole: totals, charts, failures and waits.

import { charts, meter } from "./charts.js";
import {
  asText,
  byId,
  compact,
  count,
  dollars,
  draw,
  duration,
  facts,
  folded,
  html,
  link,
  number,
  quiet,
  route,
  taskLink,
  waitName,
} from "./dom.js";

/** @typedef {import("./api.js").Report} Report */

const MAX_MESSAGES = 3;
const MAX_UNKNOWN = 50;

/** @param {string} title @param {string} figure @param {string} beside @param {Element} bar @param {string} note */
const total = (title, figure, beside, bar, note) =>
  html(
    "section",
    { "aria-label": title },
    html("h2", {}, title),
    html("p", {}, html("strong", { class: "figure" }, figure), " ", html("span", { class: "quiet" }, beside)),
    bar,
    quiet(note),
  );

/** @param {Report} report */
function progress({ total: given, tasks, completed, failed, live }) {
  const all = Math.max(given ?? 0, tasks);
  const left = all - completed - failed;
  const rate = live?.total ? live.tasks_per_second : 0;
  return total(
    "Progress",
    number(completed + failed),
    `of ${count(all, "task")} ended`,
    meter([completed / all, "completed"], [failed / all, "failed"]),
    facts(
      `${number(completed)} completed`,
      `${number(failed)} failed`,
      left > 0 && (rate > 0 ? `about ${duration((1000 * left) / rate)} left` : `${number(left)} open`),
    ),
  );
}

/** @param {Report} report */
function spend(report) {
  const { billed_usd: billed, estimated_usd: inDoubt, reserved_usd: reserved, live } = report;
  const cap = live?.budget_usd ?? report.budget_usd ?? null;
  const ofCap = cap === null ? "with no cap" : `of a ${dollars(cap)} cap`;
  if (report.cost_usd === null) return total("Spend", dollars(null), ofCap, meter(), "A model has no price.");
  const ended = report.completed + report.failed;
  return total(
    "Spend",
    dollars(billed),
    `billed, ${ofCap}`,
    cap ? meter([billed / cap, "bar"], [inDoubt / cap, "waiting"], [reserved / cap, "waited"]) : meter(),
    facts(
      report.simulated && "simulated",
      inDoubt > 0 && `${dollars(inDoubt)} in doubt`,
      reserved > 0 && `${dollars(reserved)} reserved`,
      ended > 0 && `${dollars(billed / ended)} a task`,
      !!live?.projected_usd && `heading for ${dollars(live.projected_usd)}`,
    ),
  );
}

/** @param {Report} report */
function tokenUse({ usage: { input_tokens: input, output_tokens: output, cache_read_tokens: cached } }) {
  const all = input + output;
  return total(
    "Tokens",
    compact(all),
    "in all",
    meter([input / all, "waited"], [output / all, "bar"]),
    facts(`${compact(input)} in`, `${compact(output)} out`, cached > 0 && `${compact(cached)} from the cache`),
  );
}

/** One link for each kind, since that is what the list can be filtered by. @param {Report} report */
function failures({ failures: groups, cost_by_cause: costs, cost_usd }) {
  if (!groups.length) return quiet("No task has failed.");
  const kinds = [...new Set(groups.map((group) => group.kind))].map((kind) => {
    const own = groups.filter((group) => group.kind === kind);
    return { kind, own, tasks: own.reduce((sum, group) => sum + group.count, 0) };
  });
  const items = kinds
    .sort((a, b) => b.tasks - a.tasks)
    .map(({ kind, own, tasks }) => {
      const chosen = route().state === kind;
      const href = link({ state: chosen ? "" : kind, q: "", session: "", task: "" });
      const messages = own
        .slice(0, MAX_MESSAGES)
        .map(({ message, count: times }) =>
          html("span", { class: "quiet clip", title: message }, own.length > 1 && `${number(times)} × `, message),
        );
      return html(
        "li",
        {},
        html(
          "a",
          { class: "cause", href, "aria-current": chosen && "true", "data-key": kind },
          html("span", { class: "status failed" }, kind),
          html(
            "span",
            { class: "number" },
            facts(count(tasks, "task"), cost_usd !== null && dollars(costs[kind] ?? 0)),
          ),
          ...messages,
        ),
      );
    });
  return html("ul", {}, ...items);
}

/** A name and its figures in each row. @param {string[]} headings @param {string[][]} rows */
function table(headings, rows) {
  const cells = (/** @type {"th" | "td"} */ tag, /** @type {string[]} */ texts) =>
    html("tr", {}, ...texts.map((text, i) => html(tag, i ? { class: "number" } : { title: text }, text)));
  return html(
    "table",
    { class: "small" },
    html("thead", {}, cells("th", headings)),
    html("tbody", {}, ...rows.map((row) => cells("td", row))),
  );
}

/** @param {Report} report */
function waits({ waited_ms: waited, waiting_calls: asked, live }) {
  const now = live?.stats.waiting ?? {};
  const rows = Object.keys({ ...waited, ...now })
    .sort((a, b) => (waited[b] ?? 0) - (waited[a] ?? 0))
    .map((wait) => [waitName(wait), number(now[wait] ?? 0), duration(waited[wait] ?? 0)]);
  if (asked) rows.unshift(["a person", number(asked), ""]);
  return [
    rows.length ? table(["Cause", "Now", "In all"], rows) : quiet("Nothing has had to wait."),
    live && quiet(facts(count(live.stats.live, "live task"), `${count(live.stats.in_flight, "request")} in flight`)),
    now.budget > 0 &&
      quiet("A higher budget would help (`regie set`), and so would a lower `max_output_tokens` or `max_turns`."),
  ];
}

/** @param {Report} report */
function parts({ models, tools }) {
  const rows = [
    ...Object.entries(models).map(([name, { requests, errors, latency }]) => {
      const failed = Object.values(errors).reduce((sum, times) => sum + times, 0);
      return [name, number(requests), number(failed), duration(latency.p90_ms)];
    }),
    ...Object.entries(tools).map(([name, { calls, errors, latency }]) => [
      name,
      number(calls),
      number(errors),
      duration(latency.p90_ms),
    ]),
  ];
  const commonest = Object.entries(tools).flatMap(([name, { failures: groups }]) =>
    groups
      .slice(0, 1)
      .flatMap(({ message, detail, examples: [task = ""] }) => [
        html("p", { class: "quiet clip", title: message }, taskLink(task), ` ${name}: ${message}`),
        detail && folded(`More from ${name}`, detail, `detail ${name}`),
      ]),
  );
  if (!rows.length) return [quiet("Nothing has been called.")];
  return [table(["Name", "Calls", "Errors", "p90"], rows), ...commonest];
}

/** @param {Report} report */
function unknownOutcomes({ unknown_outcomes: calls }) {
  const items = calls
    .slice(0, MAX_UNKNOWN)
    .map(({ task, tool, arguments: given }) =>
      html("li", { class: "clip" }, taskLink(task), " ", html("code", {}, `${tool} ${asText(given)}`)),
    );
  return html(
    "details",
    {},
    html("summary", { "data-key": "unknown" }, `${count(calls.length, "call")} with an unknown outcome`),
    quiet(
      "They were interrupted or got no answer, and Regie did not repeat them. Check whether they had their effect.",
    ),
    html("ul", {}, ...items),
    calls.length > MAX_UNKNOWN && quiet("`regie report --json` lists them all."),
  );
}

/** What holds work up. Every user sees it. @param {import("./api.js").Overview | null} overview */
export function showNotices(overview) {
  const unavailable = Object.entries(overview?.unavailable ?? {});
  byId("notices").hidden = !overview?.paused && !unavailable.length;
  draw(byId("notices"), [overview?.paused, unavailable], () => [
    overview?.paused &&
      html("p", {}, html("span", { class: "status waiting" }, "Paused"), " Nothing new is sent until `regie resume`."),
    ...unavailable.map(([name, why]) =>
      html(
        "p",
        { class: "clip", title: why ?? undefined },
        html("span", { class: "status failed" }, `${name} is unavailable`),
        why && `: ${why}`,
      ),
    ),
  ]);
}

/** @param {Report | null} report Null for a user who may not see it. */
export function showOverview(report) {
  byId("overview").hidden = !report;
  if (!report) return;
  draw(byId("totals"), report, () => [progress(report), spend(report), tokenUse(report)]);
  draw(byId("charts"), [report.timeline, report.task_latency], () => charts(report));
  draw(byId("failures"), [report.failures, route().state], () => [failures(report)]);
  draw(byId("waits"), report, () => waits(report));
  draw(byId("parts"), [report.models, report.tools, route()], () => parts(report));
  byId("unknown").hidden = !report.unknown_outcomes.length;
  draw(byId("unknown"), [report.unknown_outcomes, route()], () => [unknownOutcomes(report)]);
}
