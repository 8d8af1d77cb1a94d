/** Turns a group into assistant-ui's message, through the library's own conversion. */
import {
  fromThreadMessageLike,
  type MessageStatus,
  type ThreadMessage,
  type ThreadMessageLike,
  type ToolCallMessagePart,
} from "@assistant-ui/react";
import { fromAgUiMessages } from "@assistant-ui/react-ag-ui";
import { timestampDate } from "@bufbuild/protobuf/wkt";
import { nameOf } from "./customs.js";
import { type Group, hasText, type Said } from "./groups.js";

/** What only this page knows of tool calls, by their ids: results, and questions about them. */
export type Marks = Record<string, Partial<ToolCallMessagePart>>;

/** All that a message is made of, besides its group. */
export interface Looks {
  id: string;
  status: MessageStatus;
  marks?: Marks;
  showThinking: boolean;
}

export const COMPLETE: MessageStatus = { type: "complete", reason: "unknown" };
const TOO_LARGE = "This message is too large to show here.";

/** The message that stands for a group on the server, and takes its vote. */
export function mainOf({ said, isAnswer }: Group): Said | undefined {
  if (!isAnswer) return said[0];
  return said.find(hasText) ?? said.find(({ message }) => message.role === "assistant");
}

export function convert(group: Group, { id, status, marks, showThinking }: Looks): ThreadMessage {
  const messages = group.said.map(({ message, isTruncated }) =>
    isTruncated ? { ...message, content: TOO_LARGE } : message,
  );
  const { createTime, feedback } = mainOf(group)?.listed ?? {};
  const createdAt = createTime && timestampDate(createTime);
  if (!group.isAnswer) {
    return fromThreadMessageLike({ ...fromAgUiMessages(messages)[0], id, createdAt }, id, status);
  }

  // The conversion drops an activity that no assistant message comes before.
  const pieces = fromAgUiMessages([{ id, role: "assistant" }, ...messages], { showThinking });
  const content = pieces
    .flatMap(({ content }) => (typeof content === "string" ? [] : content))
    .map((part) => {
      if (part.type === "data") return { ...part, name: nameOf(part) };
      return part.type === "tool-call" ? { ...part, ...marks?.[part.toolCallId ?? ""] } : part;
    });
  const metadata: ThreadMessageLike["metadata"] = {
    runId: group.run.runId,
    custom: Object.assign({}, ...pieces.map((piece) => piece.metadata?.custom)),
    submittedFeedback: feedback && {
      type: feedback.rating > 0 ? "positive" : "negative",
      comment: feedback.comment || undefined,
    },
  };
  return fromThreadMessageLike({ role: "assistant", id, createdAt, content, metadata }, id, status);
}

export function failure(error: string): MessageStatus {
  return { type: "incomplete", reason: "error", error };
}
