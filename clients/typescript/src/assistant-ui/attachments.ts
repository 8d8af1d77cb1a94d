import type { AttachmentAdapter } from "@assistant-ui/react";
import { base64Encode } from "@bufbuild/protobuf/wire";
import { newId } from "../ids.js";

/** What an agent is shown at once. */
const MOST_BYTES = 20 * 2 ** 20;

/** Sends a file of any type inside its message. The server stores a large one apart. */
export const anyFile: AttachmentAdapter = {
  accept: "*",
  async add({ file }) {
    if (file.size > MOST_BYTES) throw new Error(`${file.name} is larger than 20 MiB.`);
    return {
      id: newId(),
      type: file.type.startsWith("image/") ? "image" : "document",
      name: file.name,
      contentType: file.type,
      file,
      status: { type: "requires-action", reason: "composer-send" },
    };
  },
  async send(attachment) {
    const { file, name: filename } = attachment;
    const mimeType = file.type || "application/octet-stream";
    const data = `data:${mimeType};base64,${base64Encode(await file.bytes())}`;
    const part =
      attachment.type === "image"
        ? ({ type: "image", image: data, filename } as const)
        : ({ type: "file", data, mimeType, filename } as const);
    return { ...attachment, status: { type: "complete" }, content: [part] };
  },
  async remove() {}, // Nothing has left the page yet.
};
