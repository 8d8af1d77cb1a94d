/** Files that go with a message, as AG-UI content parts. */
import type { ContentPart } from "@ag-ui/core";
import { base64Decode } from "@bufbuild/protobuf/wire";
import type { CallOptions } from "@connectrpc/connect";
import { caller, keep, serverUrl } from "./server";

export type Attachment = Exclude<ContentPart, { type: "text" }>;

/** What an agent is shown at once. */
const MOST_BYTES = 20 * 2 ** 20;
/** Data of up to this many bytes travels inside its message. */
const INLINE_BYTES = 2 ** 18;
/** The server's URLs last a day. */
const URL_MS = 12 * 3_600_000;
const STORED = /^https?:\/\/[^?#]*\/(attachments\/[0-9a-f]{64}\/[0-9a-f]{64}\?[^#]*)$/;

const urls = new Map<string, { url: string; since: number }>();

export async function attach(files: File[], held: Attachment[]): Promise<Attachment[]> {
  const sizes = [...files.map((f) => f.size), ...held.map((a) => a.source.value.length * 0.75)];
  if (sizes.reduce((sum, size) => sum + size, 0) > MOST_BYTES) {
    throw new Error("A message can carry up to 20 MB of files.");
  }
  return Promise.all(files.map(toAttachment));
}

/** Uploads a large attachment, and gives the part that refers to it. */
export async function upload(threadId: string, part: Attachment, options: CallOptions) {
  const { source } = part;
  if (source.type !== "data" || source.value.length * 0.75 <= INLINE_BYTES) return part;
  const request = { data: base64Decode(source.value), mimeType: source.mimeType };
  const stored = await keep.files.upload({ ...caller, threadId, ...request }, options);
  return { ...part, source: stored.source };
}

/**
 * Where this page gets a stored attachment, or nothing for any other URL. It is always at this
 * page's own server, and stays the same from read to read, so that a picture loads only once.
 */
export function storedAt(url: string): string | undefined {
  const path = STORED.exec(url)?.[1];
  if (!path) return undefined;
  const key = path.replace(/&expires=.*/, "");
  const known = urls.get(key);
  if (known && Date.now() - known.since < URL_MS) return known.url;
  const fresh = { url: new URL(path, serverUrl).href, since: Date.now() };
  urls.set(key, fresh);
  return fresh.url;
}

export function nameOf({ metadata, type }: Attachment): string {
  return typeof metadata?.filename === "string" ? metadata.filename : type;
}

export function toDataUrl(blob: Blob): Promise<string> {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result as string);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

async function toAttachment(file: File): Promise<Attachment> {
  const mimeType = file.type || "application/octet-stream";
  const medium = (["image", "audio", "video"] as const).find((m) => mimeType.startsWith(`${m}/`));
  const value = (await toDataUrl(file)).split(",")[1] ?? "";
  const source = { type: "data" as const, value, mimeType };
  return { type: medium ?? "document", source, metadata: { filename: file.name } };
}
