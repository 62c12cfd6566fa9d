// The charts, as SVG. Positions are percentages, so they fit any width without stretching their text.

import { html, quiet, svg } from "./dom.js";
import { clock, compact, count, dollars, duration, facts, number } from "./words.js";

/**
 * @typedef {import("./shapes.js").Report} Report
 * @typedef {{value: number, title: string}} Point
 * @typedef {{label: string, kind: string, from: number, to: number, waited: number, note?: string}} Span
 */

const MAX_POINTS = 60;
const MAX_SPANS = 300;

/** @param {number} share */
const percent = (share) => `${(100 * Math.min(1, Math.max(0, share || 0))).toFixed(2)}%`;

/**
 * A bar that fills from the left.
 * @param {[number, string][]} parts Each one's share and class.
 */
export function meter(...parts) {
  let start = 0;
  const fills = parts.map(([share, kind]) => {
    const fill = svg("rect", { class: kind, x: percent(start), width: percent(share), height: "100%" });
    start += share;
    return fill;
  });
  return svg("svg", { class: "meter", "aria-hidden": "true" }, ...fills);
}

/** The least round number that is not below `value`. @param {number} value */
function ceiling(value) {
  if (!(value > 0)) return 1;
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/** @param {Point[]} points @param {number} top */
function bars(points, top) {
  const slot = 1 / points.length;
  const width = Math.min(0.76 * slot, 0.15);
  return points.map(({ value, title }, index) => {
    const height = value > 0 ? Math.max(value / top, 0.015) : 0;
    const across = { x: percent((index + 0.5) * slot - width / 2), width: percent(width) };
    return svg(
      "rect",
      { class: "bar", ...across, y: percent(1 - height), height: percent(height) },
      svg("title", {}, title),
    );
  });
}

/** A line that rises from zero. @param {Point[]} points @param {number} top */
function area(points, top) {
  const line = `M0,1 ${points.map(({ value }, index) => `L${index + 1},${1 - value / top}`).join(" ")}`;
  return [
    svg(
      "svg",
      { viewBox: `0 0 ${points.length} 1`, preserveAspectRatio: "none" },
      svg("path", { class: "area", d: `${line} V1 Z` }),
      svg("path", { class: "line", d: line }),
      ...points.map(({ title }, x) => svg("rect", { class: "spot", x, width: 1, height: 1 }, svg("title", {}, title))),
    ),
  ];
}

/**
 * @param {string} title
 * @param {{summary: string, points: Point[], marks: typeof bars, scale: (value: number) => string, ends: string[]}} plot
 */
function chart(title, { summary, points, marks, scale, ends }) {
  if (!points.length) return html("section", {}, html("h2", {}, title), quiet("Nothing yet."));
  const top = ceiling(Math.max(...points.map((point) => point.value)));
  const grid = ["0", "50%", "100%"].map((y) => svg("line", { class: "grid", x2: "100%", y1: y, y2: y }));
  const axis = (/** @type {string} */ name, /** @type {string[]} */ labels) =>
    html("div", { class: name, "aria-hidden": "true" }, ...labels.map((label) => html("span", {}, label)));
  return html(
    "section",
    {},
    html("h2", {}, title, " ", html("span", { class: "quiet" }, summary)),
    html(
      "div",
      { class: "chart" },
      axis("y-axis", [scale(top), "0"]),
      svg("svg", { role: "img", "aria-label": `${title}: ${summary}` }, ...grid, ...marks(points, top)),
      axis("x-axis", ends),
    ),
  );
}

/** The report's timeline in even steps, with those in which nothing happened. @param {Report} report */
function evenSteps({ timeline, timeline_step_ms: unit }) {
  const times = Object.keys(timeline).map(Number);
  if (!times.length) return { step: unit, steps: [] };
  const first = Math.min(...times);
  const span = Math.max(...times) - first + unit;
  const step = unit * Math.ceil(span / unit / MAX_POINTS);
  const steps = Array.from({ length: Math.ceil(span / step) }, (_, i) => ({ at: first + i * step, tasks: 0, usd: 0 }));
  for (const [at, [tasks, usd]] of Object.entries(timeline)) {
    const point = steps[Math.floor((Number(at) - first) / step)];
    point.tasks += tasks;
    point.usd += usd;
  }
  return { step, steps };
}

/** Throughput, cost and latency. @param {Report} report */
export function charts(report) {
  const { step, steps } = evenSteps(report);
  const { buckets, p50_ms, p90_ms, p99_ms } = report.task_latency;
  const span = step * steps.length;
  const time = span > 86_400_000 ? (/** @type {number} */ at) => new Date(at).toLocaleString() : clock;
  const ends = steps.length ? [time(steps[0].at), time(steps[0].at + span)] : [];
  // Each bucket ends just below twice the end of the one before.
  const lowest = ((buckets[0]?.[0] ?? 0) + 1) / 2;
  let spent = 0;
  return [
    chart("Throughput", {
      summary: "tasks ended per second",
      points: steps.map(({ at, tasks }) => ({
        value: (1000 * tasks) / step,
        title: `${time(at)}: ${count(tasks, "task")} in ${duration(step)}`,
      })),
      marks: bars,
      scale: compact,
      ends,
    }),
    chart("Cost", {
      summary: report.cost_usd === null ? "of the models that have a price" : "running total",
      points: steps.map(({ at, usd }) => {
        spent += usd;
        return { value: spent, title: `${time(at + step)}: ${dollars(spent)}` };
      }),
      marks: area,
      scale: (usd) => `$${compact(usd)}`,
      ends,
    }),
    chart("Latency", {
      summary: facts(`p50 ${duration(p50_ms)}`, `p90 ${duration(p90_ms)}`, `p99 ${duration(p99_ms)}`),
      points: buckets.map(([upTo, value]) => ({
        value,
        title: `${count(value, "task")} took ${duration(upTo / 2)} to ${duration(upTo)}`,
      })),
      marks: bars,
      scale: compact,
      ends: [0, 0.5, 1].map((share) => duration(lowest * 2 ** (share * buckets.length))),
    }),
  ];
}

/** One row for each request and call, on a shared clock, so that parallel ones line up. @param {Span[]} spans */
export function timeline(spans) {
  const shown = spans.slice(0, MAX_SPANS);
  const start = Math.min(...shown.map((span) => span.from - span.waited));
  const length = Math.max(...shown.map((span) => span.to - start), 1);
  const stretch = (/** @type {string} */ kind, /** @type {number} */ from, /** @type {number} */ ms) =>
    svg("rect", {
      class: kind,
      x: percent(Math.min((from - start) / length, 0.995)),
      width: percent(Math.max(ms / length, 0.005)),
      height: "100%",
      rx: 2,
    });
  const rows = shown.map(({ label, kind, from, to, waited, note }) => {
    const title = facts(label, `from ${duration(from - start)}`, waited > 0 && `after waiting ${duration(waited)}`);
    return html(
      "li",
      { title },
      html("span", { class: "clip" }, label),
      svg(
        "svg",
        { role: "img", "aria-label": title },
        waited > 0 && stretch("waited", from - waited, waited),
        stretch(kind, from, to - from),
      ),
      html("span", { class: "number quiet" }, note ?? duration(to - from)),
    );
  });
  return html(
    "div",
    {},
    html("ol", { class: "timeline", "aria-label": "Timeline" }, ...rows),
    spans.length > MAX_SPANS && quiet(`The first ${MAX_SPANS} of ${number(spans.length)} requests and calls.`),
  );
}
