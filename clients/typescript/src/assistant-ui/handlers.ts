/** What each of assistant-ui's actions does to a thread. */
import {
  type AppendMessage,
  type ExternalStoreAdapter,
  MessageNotSentError,
} from "@assistant-ui/react";
import { explain } from "../conversation/index.js";
import { newId } from "../ids.js";
import { userMessage } from "./input.js";
import type { Session } from "./session.js";
import { NOTICE_ID } from "./tree.js";

/** The session shows a failure, and tells `onError`, before it throws. */
export function ignoreShown(): void {}

export function handlersOf(session: Session, onUnsent: (message: AppendMessage) => void) {
  const refuse = (why: string) => session.command(() => Promise.reject(new Error(why)));

  async function send(message: AppendMessage, isEdit: boolean): Promise<void> {
    const replaces = isEdit ? session.tree.nodes.get(message.sourceId ?? "")?.group : undefined;
    try {
      if (message.role !== "user" || message.startRun === false) {
        await refuse("A page can add only a user message that the agent then answers.");
      }
      if (isEdit && (!replaces || replaces.isAnswer)) {
        await refuse("A branch can start only by editing a user message.");
      }
      // A known id with new content is how the server is told of an edit.
      const id = replaces?.said[0].message.id ?? newId();
      await session.send(userMessage(message, id), message.runConfig, replaces);
    } catch (error) {
      onUnsent(message);
      // At this error, assistant-ui gives the text and attachments back to their composer.
      throw new MessageNotSentError(explain(error));
    }
  }

  return {
    onNew: (message) => send(message, false),
    onEdit: (message) => send(message, true),
    onReload: async (parentId, { sourceId, runConfig }) => {
      if (sourceId === NOTICE_ID) return session.dismiss();
      const isAtEnd = !sourceId && parentId === session.tree.headId;
      const asked = isAtEnd ? undefined : session.tree.questionAt(parentId);
      if (!asked && !isAtEnd) {
        return refuse("Only an answer to a user message can be reloaded.").catch(ignoreShown);
      }
      await session.send(asked?.said[0].message, runConfig, asked).catch(ignoreShown);
    },
    onCancel: () => session.stop().catch(ignoreShown),
    onDelete: () => refuse("A single message cannot be deleted. Edit it, or delete the thread."),
    // The branch picker is off without this, but the next handler is the one that tells of a pick.
    setMessages: () => {},
    unstable_onBranchChange: ({ headId }) => session.switchTo(headId ?? "").catch(ignoreShown),
    unstable_enableToolInvocations: true,
    // With no answer, a tool runs once the agent's run has ended without a result for it.
    unstable_isClientToolCall: ({ toolCallId }) =>
      session.ownsCall(toolCallId) ? undefined : false,
    onAddToolResult: (result) => session.addResult(result),
    onRespondToToolApproval: (response) => session.approve(response),
    unstable_persistsHistory: true,
  } satisfies ExternalStoreAdapter;
}
