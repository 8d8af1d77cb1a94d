/** Makes AG-UI messages of UI messages. */
import { newId } from "../ids.js";
import { encodeOutput, type Fields, OUTLINE, REF, type Shown } from "./stored.js";

const MEDIA = ["image", "audio", "video"];

export function write(message: Shown): Fields[] {
  return message.role === "assistant" ? writeAnswer(message) : [writeSaid(message)];
}

export function writeResult({ state, output, errorText }: Fields, toolCallId: string): Fields {
  const result = { id: newId(), role: "tool", toolCallId };
  return state === "output-error"
    ? { ...result, content: errorText, error: errorText }
    : { ...result, content: encodeOutput(output) };
}

function writeSaid({ id, role, metadata, parts }: Shown): Fields {
  const isContent = ({ type }: Fields) => type === "text" || type === "file";
  const others = parts.flatMap((part, at) => (isContent(part) ? [] : [[at, part]]));
  const list = parts.filter(isContent).map(contentPart);
  // AG-UI's system messages are plain text.
  const isPlain = role === "system" || (list.length === 1 && !list[0].source && !list[0].metadata);
  const content = isPlain ? list.map(({ text = "" }) => text).join("") : list;
  return { id, role, content, ...extras({ metadata, parts: others.length ? others : undefined }) };
}

function contentPart({ type, text, url, mediaType, filename, ...rest }: Fields): Fields {
  if (type === "text") return { type, text, ...extras(rest) };
  const head = `data:${mediaType};base64,`;
  const source = url.startsWith(head)
    ? { type: "data", value: url.slice(head.length), mimeType: mediaType }
    : { type: "url", value: url, mimeType: mediaType };
  const kind = MEDIA.find((each) => mediaType.startsWith(each)) ?? "document";
  return { type: kind, source, metadata: { filename, ...extras(rest).metadata } };
}

/** The `metadata` for what AG-UI has no field for. */
function extras(aiSdk: Fields): Fields {
  return Object.values(aiSdk).some((value) => value !== undefined) ? { metadata: { aiSdk } } : {};
}

/** An answer from before Threadkeep. Its text is set apart, for search and for other clients. */
function writeAnswer({ id, metadata, parts }: Shown): Fields[] {
  const texts: Fields[] = [];
  const listed = parts.map((part, at) => {
    if (part.type !== "text") return part;
    const { text: content, ...rest } = part;
    texts.push({ id: `${id}.${at}`, role: "assistant", content });
    return { ...rest, [REF]: `${id}.${at}` };
  });
  const content = { id, metadata, parts: listed };
  return [{ id: `${id}.outline`, role: "activity", activityType: OUTLINE, content }, ...texts];
}
