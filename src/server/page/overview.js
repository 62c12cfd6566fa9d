// The job as a whole: totals, charts, scores, failures and waits.

import { link, NO_FILTERS, route, taskLink } from "./address.js";
import { charts, meter } from "./charts.js";
import { byId, draw, folded, html, quiet, table } from "./dom.js";
import { inline } from "./text.js";
import {
  asText,
  billedWord,
  compact,
  count,
  date,
  dollars,
  duration,
  facts,
  number,
  score,
  waitName,
} from "./words.js";

/** @import {FailureGroup, Report} from "./shapes.js" */

const MAX_MESSAGES = 3;
const MAX_UNKNOWN = 50;
const MAX_BATCHES = 10;

/** @param {string} title @param {string} figure @param {string} beside @param {Element | false} bar @param {string} note */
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
      left > 0 && (rate > 0 ? `about ${duration((1000 * left) / rate)} left` : `${number(left)} left`),
    ),
  );
}

/** @param {Report} report */
function spend(report) {
  const { billed_usd: billed, live, projection } = report;
  // Only a live run can have requests in flight.
  const reserved = live ? report.reserved_usd : 0;
  const inDoubt = report.estimated_usd + (live ? 0 : report.reserved_usd);
  const cap = live?.budget_usd ?? report.budget_usd ?? null;
  const ofCap = cap === null ? "with no cap" : `of a ${dollars(cap)} cap`;
  if (report.cost_usd === null) return total("Spend", dollars(null), ofCap, meter(), "A model has no price.");
  const ended = report.completed + report.failed;
  const section = total(
    "Spend",
    dollars(billed),
    `${billedWord(Object.keys(report.models))}, ${ofCap}`,
    cap ? meter([billed / cap, "bar"], [inDoubt / cap, "waiting"], [reserved / cap, "waited"]) : meter(),
    facts(
      inDoubt > 0 && `${dollars(inDoubt)} in doubt`,
      reserved > 0 && `${dollars(reserved)} reserved`,
      ended > 0 && `${dollars(billed / ended)} a task`,
      !!live?.projected_usd && `heading for ${dollars(live.projected_usd)}`,
      !live && projection && `about ${dollars(projection.cost_usd)} for all ${count(projection.rows, "row")}`,
      !!report.tier_saving_usd && `${dollars(report.tier_saving_usd)} saved by cheaper tiers`,
    ),
  );
  if (report.simulated) section.append(quiet("Simulated money is not billed."));
  return section;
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

/** @param {FailureGroup[]} groups */
const sizeOf = (groups) => groups.reduce((sum, group) => sum + group.count, 0);

/** Says what is left out after the first `shown` groups. @param {FailureGroup[]} groups @param {number} shown @param {string} noun */
function others(groups, shown, noun) {
  const rest = groups.slice(shown);
  return rest.length > 0 && `and ${count(sizeOf(rest), noun)} with ${count(rest.length, "other message")}`;
}

/** @param {Report} report */
function scores({ scores: all }) {
  return Object.entries(all).map(([name, { mean, low, high, rows, correct, unscored }]) => {
    const isRate = correct !== null;
    const href = link({ ...NO_FILTERS, sort: `score:${name}`, task: "" });
    const interval = low !== null && `95% interval ${score(low, isRate)} to ${score(high, isRate)}`;
    const section = total(
      `Score ${name}`,
      score(mean, isRate),
      `over ${count(rows, "row")}`,
      isRate && meter([mean ?? 0, "completed"]),
      facts(interval, unscored > 0 && `${number(unscored)} could not be scored`),
    );
    section.append(quiet(html("a", { href, "data-key": name }, "Lowest first")));
    return section;
  });
}

/** @param {Report} report */
function openBatches({ open_batches: batches = [] }) {
  const items = batches
    .slice(0, MAX_BATCHES)
    .map(({ model, requests, sent_at }) =>
      html("li", {}, facts(model, count(requests, "request"), `sent ${date(sent_at)}`)),
    );
  return [
    html("h2", {}, "Open batches ", html("span", { class: "quiet" }, "at the provider")),
    html("ul", {}, ...items),
    batches.length > MAX_BATCHES && quiet(`and ${number(batches.length - MAX_BATCHES)} more`),
  ];
}

/** One link for each kind, since that is what the list can be filtered by. @param {Report} report */
function failures({ failures: groups, cost_by_cause: costs, cost_usd, estimated_usd }) {
  const bound = estimated_usd > 0 ? " at most" : "";
  if (!groups.length) return quiet("No task has failed.");
  const kinds = [...new Set(groups.map((group) => group.kind))].map((kind) => {
    const own = groups.filter((group) => group.kind === kind);
    return { kind, own, tasks: sizeOf(own) };
  });
  const items = kinds
    .sort((a, b) => b.tasks - a.tasks)
    .map(({ kind, own, tasks }) => {
      const chosen = route().state === kind;
      const href = link({ ...NO_FILTERS, state: chosen ? "" : kind, task: "" });
      const messages = own
        .slice(0, MAX_MESSAGES)
        .map(({ message, count: times }) =>
          html(
            "span",
            { class: "quiet clip", title: message },
            own.length > 1 && `${number(times)} × `,
            inline(message),
          ),
        );
      const rest = others(own, MAX_MESSAGES, "task");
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
            facts(count(tasks, "task"), cost_usd !== null && dollars(costs[kind] ?? 0) + bound),
          ),
          ...messages,
          rest && html("span", { class: "quiet" }, rest),
        ),
      );
    });
  return html("ul", {}, ...items);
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
    now.budget > 0 && quiet("A higher budget would help, and so would a lower `max_output_tokens` or `max_turns`."),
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
        html("p", { class: "quiet clip", title: message }, taskLink(task), ` ${name}: `, inline(message)),
        groups.length > 1 && quiet(others(groups, 1, "call")),
        detail && folded(`More from ${name}`, detail, `detail ${name}`),
      ]),
  );
  if (!rows.length) return [quiet("Nothing has been called.")];
  const href = link({ ...NO_FILTERS, calls: "failed", task: "" });
  return [
    table(["Name", "Calls", "Errors", "p90"], rows),
    ...commonest,
    commonest.length > 0 && quiet(html("a", { href, "data-key": "failed calls" }, "List the tasks with failed calls")),
  ];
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

/** @param {Report | null} report Null for a user who may not see it. */
export function showOverview(report) {
  byId("overview").hidden = !report;
  if (!report) return;
  draw(byId("totals"), report, () => [progress(report), spend(report), tokenUse(report)]);
  byId("scores").hidden = !Object.keys(report.scores).length;
  draw(byId("scores"), [report.scores, route()], () => scores(report));
  byId("batches").hidden = !report.open_batches?.length;
  draw(byId("batches"), report.open_batches ?? [], () => openBatches(report));
  draw(byId("charts"), [report.timeline, report.task_latency], () => charts(report));
  draw(byId("failures"), [report.failures, report.cost_by_cause, report.estimated_usd, route()], () => [
    failures(report),
  ]);
  draw(byId("waits"), report, () => waits(report));
  draw(byId("parts"), [report.models, report.tools, route()], () => parts(report));
  byId("unknown").hidden = !report.unknown_outcomes.length;
  draw(byId("unknown"), [report.unknown_outcomes, route()], () => [unknownOutcomes(report)]);
}
