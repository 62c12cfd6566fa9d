// Shows what people, models and tools wrote: in its own direction, folded if long, and never as markup.

import { parseJson } from "./api.js";
import { html } from "./dom.js";
import { count } from "./words.js";

/** Longer text is folded. */
const FOLD_CHARS = 700;
const FOLD_LINES = 16;
const MAX_OUTLINE_DEPTH = 20;

const RIGHT_TO_LEFT = /[\p{sc=Hebrew}\p{sc=Arabic}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/u;
const JSON_STRING = /("(?:[^"\\]|\\.)*")/;
/** Controls, what has no shape, and spaces and line breaks that pass for ordinary ones. */
const INVISIBLE = /(?![\n\t ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;

const graphemes = new Intl.Segmenter();

/**
 * Spells out characters that are invisible or reorder their neighbours, with which a model could
 * make a call look like another.
 * @param {string} text
 */
export const unmasked = (text) =>
  text.replace(INVISIBLE, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);

/** At most `length` code units, cut between whole characters. @param {string} text @param {number} length */
export function shortened(text, length) {
  if (text.length <= length) return text;
  return `${text.slice(0, graphemes.segment(text).containing(length)?.index)}…`;
}

/** That of most words. A browser would go by the first, which is often a Latin name. @param {string} text */
function direction(text) {
  const words = text.match(/[\p{L}\p{M}]+/gu) ?? [];
  const fromRight = words.filter((word) => RIGHT_TO_LEFT.test(word)).length;
  if (2 * fromRight === words.length) return "auto";
  return 2 * fromRight > words.length ? "rtl" : "ltr";
}

/** Text within a line, which it does not reorder. @param {string} text */
export const inline = (text) => (RIGHT_TO_LEFT.test(text) ? html("bdi", { dir: direction(text) }, text) : text);

/**
 * Prose has a direction for each line. Code runs from the left, and each of its strings has its own.
 * @param {string} text @param {string} kind Its classes, with `said` for prose.
 */
export function written(text, kind) {
  if (!RIGHT_TO_LEFT.test(text)) return html("pre", { class: kind }, text);
  const pre = html("pre", { class: kind });
  if (pre.classList.contains("said")) {
    for (const line of text.split(/(?<=\n)/))
      pre.append(html("span", { class: "line-of-text", dir: direction(line) }, line));
  } else {
    for (const piece of text.split(JSON_STRING)) pre.append(inline(piece));
  }
  return pre;
}

/** @param {string} text @param {string} key @param {string} [kind] */
export function block(text, key, kind = "said") {
  const firstLines = text.split("\n", FOLD_LINES).join("\n");
  const length = Math.min(firstLines.length, FOLD_CHARS);
  if (text.trimEnd().length <= length) return text && written(text, kind);
  return html(
    "div",
    { class: "folded" },
    written(shortened(text, length), kind),
    html(
      "details",
      {},
      html("summary", { "data-key": key }, `All ${count(text.length, "character")}`),
      written(text, kind),
    ),
  );
}

/** The object or list that a string holds as JSON, or else the value itself. @param {unknown} value */
function decoded(value) {
  if (typeof value !== "string" || !/^\s*[[{]/.test(value)) return value;
  try {
    return parseJson(value);
  } catch {
    return value;
  }
}

/** A value with a line for each field, and its strings without escapes. @param {unknown} given @returns {string} */
export function outline(given, depth = 0) {
  const value = decoded(given);
  if (typeof value === "string") return value;
  // A very large integer is an object without a prototype.
  const entries = value instanceof Object ? Object.entries(value) : [];
  if (!entries.length || depth > MAX_OUTLINE_DEPTH) return JSON.stringify(value);
  const lines = entries.map(([name, field]) => {
    const text = outline(field, depth + 1).replaceAll("\n", "\n  ");
    if (Array.isArray(value)) return `- ${text}`;
    const isNested = text.includes("\n") || (field instanceof Object && Object.keys(field).length > 0);
    return isNested ? `${name}:\n  ${text}` : `${name}: ${text}`;
  });
  return lines.join("\n");
}
