// Two stores compared, with the rows that differ side by side.

import { ACTED } from "./actions.js";
import { link, pageNumber, route, taskLink } from "./address.js";
import { getComparison } from "./api.js";
import { byId, draw, html, quiet } from "./dom.js";
import { block, outline } from "./text.js";
import { clock, count, dollars, facts, number, score, scoreList } from "./words.js";

/** @import {Comparison, ComparisonSummary, Difference, Overview, ResultLine} from "./shapes.js" */

/** As many as the server sends. */
const PAGE_SIZE = 50;

const panel = byId("comparison");

/** The page that was last asked for. A comparison reads both stores whole, so it is not polled. */
let wantedPage = 0;

/** @param {Difference} difference */
function judgement({ low, high }) {
  if (low === null || high === null) return "Too few rows to judge";
  if (low > 0) return "B is higher";
  return high < 0 ? "B is lower" : "No clear difference";
}

/** @param {string} title @param {Difference} figures @param {(value: number | null) => string} word */
function measure(title, figures, word) {
  const { a, b, difference, low, high, higher, lower, missing, rows_to_settle: needed } = figures;
  // A difference of two shares is in points, not in per cent of either.
  const change = (/** @type {number | null} */ value) => word(value).replace("%", " points");
  const interval = low === null ? "" : ` (95% interval ${change(low)} to ${change(high)})`;
  return html(
    "section",
    { "aria-label": title },
    html("h2", {}, title),
    html("p", {}, `${word(a)} in A, ${word(b)} in B`),
    html("p", {}, html("strong", {}, judgement(figures)), difference !== null && `: ${change(difference)}${interval}`),
    quiet(
      facts(
        `Up in ${count(higher, "row")}, down in ${number(lower)}`,
        missing > 0 && `${number(missing)} without a figure`,
        needed !== null && `about ${count(needed, "row")} would settle it`,
      ),
    ),
  );
}

/** @param {ComparisonSummary} summary */
function summarise(summary) {
  const { rows, scores, cost_usd, judge_cost_usd: judges, equal_outputs, job_differences, a, b } = summary;
  const { different_inputs: different, edited_rows: edited } = summary;
  const measures = Object.entries(scores).map(([name, figures]) =>
    measure(`Score ${name}`, figures, (value) => score(value, figures.is_rate)),
  );
  return [
    quiet(
      facts(
        `${count(rows, "row")} in both`,
        equal_outputs !== null && `${score(equal_outputs, true)} with equal outputs`,
        a.failed + b.failed > 0 && `${number(a.failed)} failed in A and ${number(b.failed)} in B`,
        a.unpaired + b.unpaired > 0 && `left out: ${number(a.unpaired)} only in A and ${number(b.unpaired)} only in B`,
        different > 0 && `${count(different, "row")} left out for having the same id and a different input`,
        edited > 0 && `in ${count(edited, "row")}, a field that no model read differs, such as a label`,
      ),
    ),
    job_differences.length > 0 && quiet(`The jobs differ in ${job_differences.join(", ")}.`),
    html("div", { class: "columns measures" }, ...measures, measure("Cost of a row's answer", cost_usd, dollars)),
    (judges.a !== 0 || judges.b !== 0) &&
      rows > 0 &&
      quiet(`Cost of a row's judges: ${dollars(judges.a)} in A, ${dollars(judges.b)} in B`),
  ];
}

/** @param {string} name @param {string} id @param {ResultLine} result */
function side(name, id, { output, error, scores, answer_cost_usd }) {
  return html(
    "div",
    { role: "group", "aria-label": name },
    quiet(facts(name, scoreList(scores), dollars(answer_cost_usd))),
    error && html("span", { class: "status failed" }, error.kind),
    block(error ? error.message : outline(output), `${name} ${id}`),
  );
}

/** @param {Comparison["rows"][number]} row */
function pair({ id, a, b }) {
  return html(
    "li",
    { class: "pair" },
    html("p", { class: "name" }, taskLink(a.id)),
    side("A", id, a),
    side("B", id, b),
  );
}

/** @param {string} label @param {boolean} isEnabled @param {() => void} onClick */
function button(label, isEnabled, onClick) {
  const element = html("button", { type: "button", "aria-disabled": !isEnabled && "true", "data-key": label }, label);
  if (isEnabled) element.addEventListener("click", onClick);
  return element;
}

function compareAgain() {
  wantedPage = 0;
  dispatchEvent(new Event(ACTED));
}

/** @param {Overview} overview @param {Comparison} comparison @param {number} page */
function describe({ job, compared_with }, { summary, rows, more }, page) {
  const first = (page - 1) * PAGE_SIZE + 1;
  const range = `Rows ${number(first)} to ${number(first + rows.length - 1)} of those that differ`;
  const turnTo = (/** @type {number} */ to) => () => location.assign(link({ differences: String(to) }));
  return [
    html(
      "div",
      { class: "toolbar" },
      html("h2", { class: "name" }, `A is ${job}, B is ${compared_with}`),
      html("span", { class: "quiet" }, `as of ${clock(Date.now())}`),
      button("Compare again", true, compareAgain),
    ),
    ...summarise(summary),
    html("ol", { "aria-label": "Rows that differ" }, ...rows.map(pair)),
    html(
      "nav",
      { class: "toolbar", "aria-label": "Pages of rows that differ" },
      html("span", { class: "quiet" }, rows.length ? range : `No ${page > 1 ? "further " : ""}row differs.`),
      button("Previous", page > 1, turnTo(page - 1)),
      button("Next", more, turnTo(page + 1)),
    ),
  ];
}

/** @param {Overview | null} overview */
export async function refreshComparison(overview) {
  panel.hidden = !overview?.compared_with;
  const page = pageNumber(route().differences);
  if (!overview?.compared_with || page === wantedPage) return;
  wantedPage = page;
  if (!panel.firstChild) panel.append(quiet("Comparing…"));
  try {
    const comparison = await getComparison((page - 1) * PAGE_SIZE);
    if (page === wantedPage) draw(panel, [page, Date.now()], () => describe(overview, comparison, page));
  } catch (error) {
    wantedPage = 0;
    throw error;
  }
}
