/**
 * How UI messages are kept as AG-UI messages. `server/threadkeep/agents/ai_sdk/` writes the same
 * format: an answer's *outline* is an activity message that lists its parts, and points to the
 * messages that have their text and their tool calls.
 */

// biome-ignore lint/suspicious/noExplicitAny: events and parts are open JSON of dozens of shapes.
export type Json = any;
/** An AG-UI message or event, or a part or chunk of a UI message. */
export type Fields = Record<string, Json>;

export interface Shown {
  id: string;
  role: "system" | "user" | "assistant";
  metadata?: Json;
  parts: Fields[];
}

export const OUTLINE = "ai-sdk.message";
/** The custom event for a chunk that changes no part. */
export const PASSING = "ai-sdk.chunk";
/** In a part of an outline, the id of the message with its text or its call. */
export const REF = "$message";

export const isTool = ({ type }: Fields) => type === "dynamic-tool" || type.startsWith("tool-");
export const isSettled = ({ state }: Fields) => state.startsWith("output-");
export const isSaid = ({ role }: Fields) =>
  role === "user" || role === "system" || role === "developer";
export const isOutline = (message: Fields) => message.activityType === OUTLINE;

/** An id as the agent chose it, if the server had to rename it. */
export const original = (id: string) => id.replace(/~tk\d+(\.\d+)?$/, "");

/** A string stays as it is, unless it would be read back as something else. */
export function encodeOutput(output: unknown): string {
  if (typeof output === "string" && output && decodeOutput(output) === output) return output;
  return JSON.stringify(output) ?? "";
}

export function decodeOutput(content: Json): Json {
  try {
    return typeof content === "string" ? JSON.parse(content) : content;
  } catch {
    return content;
  }
}
