// Images and documents, which only ever come from their own bytes.

import { button, download, h } from "./dom.js";
import { visible } from "./format.js";

const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_BYTES = 20_000_000;

export const isAttachment = ({ type }) => type === "image" || type === "file";

export function attachment({ type, media_type: mediaType, data, name }) {
  if (type === "image" && IMAGE_TYPES.includes(mediaType)) {
    return h("img.picture", { src: `data:${mediaType};base64,${data}`, alt: name ?? "An image in the conversation" });
  }
  // It is saved and never opened, since a document may hold a script.
  const bytes = () => Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
  const save = () => download(new Blob([bytes()], { type: "application/octet-stream" }), name || "file");
  const size = `${Math.ceil((data.length * 0.75) / 1000).toLocaleString("en")} kB`;
  return button([h("span.gist", visible(name || mediaType)), h("small", size)], save, "file");
}

/** A file as a message's part. */
export async function readAttachment(file) {
  if (!file.size) throw new Error(`${file.name} is empty, or is a folder. Choose a file with content.`);
  if (file.size > MAX_BYTES) throw new Error(`${file.name} is larger than ${MAX_BYTES / 1e6} MB. Attach a part that fits.`);
  const url = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} could not be read. Choose it again.`));
    reader.readAsDataURL(file);
  });
  const type = IMAGE_TYPES.includes(file.type) ? "image" : "file";
  return { type, media_type: await mediaTypeOf(file), data: url.slice(url.indexOf(",") + 1), name: file.name };
}

/** Browsers know no type for most source files, and take TypeScript for a video. */
async function mediaTypeOf(file) {
  if (file.type && !/^video\/|vnd\.trolltech/.test(file.type)) return file.type;
  const isText = !new Uint8Array(await file.slice(0, 8000).arrayBuffer()).includes(0);
  return isText ? "text/plain" : file.type || "application/octet-stream";
}

/** A message as the API takes it. */
export function messageBody({ text, attachments }) {
  const of = (wanted) => attachments.filter(({ type }) => type === wanted);
  const files = of("file").map(({ data, media_type, name }) => ({ data, media_type, name }));
  return { message: text, images: of("image").map(({ data }) => data), files };
}

/** A message's parts as the composer has them. */
export function contentOf(parts) {
  const texts = parts.filter(({ type }) => type === "text").map(({ text }) => text);
  return { text: texts.join("\n"), attachments: parts.filter(isAttachment) };
}
