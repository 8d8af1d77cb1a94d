/** Files that go with a message, as AG-UI content parts. */
import type { ContentPart } from "@ag-ui/core";

export type Attachment = Exclude<ContentPart, { type: "text" }>;

/** A message may be 8 MiB, in base64 and with its text. */
const MOST_BYTES = 5.5 * 2 ** 20;

export async function attach(files: File[], held: Attachment[]): Promise<Attachment[]> {
  const sizes = [...files.map((f) => f.size), ...held.map((a) => a.source.value.length * 0.75)];
  if (sizes.reduce((sum, size) => sum + size, 0) > MOST_BYTES) {
    throw new Error("A message can carry up to 5.5 MB of files.");
  }
  return Promise.all(files.map(toAttachment));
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
