// Images, which only ever come from their own bytes.

import { h } from "./dom.js";

export const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_BYTES = 20_000_000;

export function picture({ media_type: type, data }, alt = "An image in the conversation") {
  if (!IMAGE_TYPES.includes(type)) return h("p.notice", `An image of type ${type}, which is not shown.`);
  return h("img.picture", { src: `data:${type};base64,${data}`, alt });
}

/** A file as a message's part. */
export async function readImage(file) {
  if (!IMAGE_TYPES.includes(file.type)) throw new Error(`${file.name} is not a PNG, JPEG, GIF or WebP image. Convert it first.`);
  if (file.size > MAX_BYTES) throw new Error(`${file.name} is larger than ${MAX_BYTES / 1e6} MB. Scale it down.`);
  const url = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} could not be read. Choose it again.`));
    reader.readAsDataURL(file);
  });
  return { type: "image", media_type: file.type, data: url.slice(url.indexOf(",") + 1), name: file.name };
}
