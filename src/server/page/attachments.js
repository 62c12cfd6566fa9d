// The images and PDFs of a message. They need the token, so the page fetches them itself.

import { act, problemLine } from "./actions.js";
import { getAttachment } from "./api.js";
import { html } from "./dom.js";
import { compact } from "./words.js";

/** @import {Attachment} from "./shapes.js" */

const PREVIEW_PIXELS = 240;
const MAX_PREVIEWS = 20;
/** Time for the browser to begin saving a file. */
const SAVE_MS = 60_000;

/** The open task's, by digest, so that a new step does not fetch them again. @type {Map<string, Promise<ImageBitmap>>} */
const previews = new Map();
let previewedTask = "";

/** One that came as bytes is named by its digest, which tells a person nothing. @param {Attachment} attachment */
function title({ name, sha256, width }) {
  if (!name.endsWith(sha256)) return name;
  return width > 0 ? "image" : "PDF";
}

/** @param {string} task @param {string} sha256 */
async function loadPreview(task, sha256) {
  const image = await createImageBitmap(await getAttachment(task, sha256));
  const scale = Math.min(1, PREVIEW_PIXELS / Math.max(image.width, image.height));
  const size = { resizeWidth: Math.ceil(image.width * scale), resizeHeight: Math.ceil(image.height * scale) };
  return createImageBitmap(image, { ...size, resizeQuality: "high" }).finally(() => image.close());
}

/** On a canvas, since the page's security policy allows no `blob:` image. @param {string} task @param {Attachment} attachment */
function preview(task, attachment) {
  const { sha256 } = attachment;
  if (task !== previewedTask) previews.clear();
  previewedTask = task;
  if (!previews.has(sha256) && previews.size < MAX_PREVIEWS) previews.set(sha256, loadPreview(task, sha256));
  const canvas = html("canvas", { role: "img", "aria-label": title(attachment), hidden: true });
  previews.get(sha256)?.then(
    (image) => {
      Object.assign(canvas, { width: image.width, height: image.height, hidden: false });
      canvas.getContext("2d")?.drawImage(image, 0, 0);
    },
    // Its button remains, and says what is wrong.
    () => previews.delete(sha256),
  );
  return canvas;
}

/** @param {string} task @param {Attachment} attachment */
async function save(task, attachment) {
  const href = URL.createObjectURL(await getAttachment(task, attachment.sha256));
  html("a", { href, download: title(attachment) }).click();
  setTimeout(() => URL.revokeObjectURL(href), SAVE_MS);
}

/** @param {string} task @param {Attachment} attachment */
function item(task, attachment) {
  const label = `Save ${title(attachment)} (${compact(attachment.bytes / 1000)} kB)`;
  const button = html("button", { type: "button", class: "clip", "data-key": attachment.sha256 }, label);
  const problem = problemLine();
  button.addEventListener("click", () => act(button, problem, () => save(task, attachment)));
  return html("li", {}, attachment.width > 0 && preview(task, attachment), button, problem);
}

/** @param {string} task Its id. @param {Attachment[]} [all] */
export const attachments = (task, all = []) =>
  all.length > 0 &&
  html("ul", { class: "attachments", "aria-label": "Attachments" }, ...all.map((one) => item(task, one)));
