/** An ordinary `useChat` page. Nothing in it knows of Threadkeep. */
import { useChat } from "@ai-sdk/react";
import {
  type ChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  type UIMessage,
} from "ai";
import { type SubmitEvent, useState } from "react";
import { Part } from "./Part.tsx";

interface Props {
  id: string;
  transport: ChatTransport<UIMessage>;
  messages: UIMessage[];
  onStop: () => void;
}

export function Chat({ onStop, ...options }: Props) {
  const chat = useChat({
    ...options,
    resume: true,
    // Without it, every token draws the whole conversation again.
    throttle: 30,
    sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
  });
  const [text, setText] = useState("");
  const [editedId, setEditedId] = useState<string>();
  const isBusy = chat.status === "submitted" || chat.status === "streaming";

  function send(event: SubmitEvent) {
    event.preventDefault();
    chat.sendMessage({ text, messageId: editedId });
    setText("");
    setEditedId(undefined);
  }

  function revise({ id, role, parts }: UIMessage) {
    if (role !== "user") return chat.regenerate({ messageId: id });
    setEditedId(id);
    setText(parts.map((part) => (part.type === "text" ? part.text : "")).join(""));
  }

  return (
    <>
      {chat.messages.map((message) => (
        <article key={message.id} className={message.role}>
          {message.parts.map((part, at) => (
            <Part key={at} part={part} onAnswer={chat.addToolApprovalResponse} />
          ))}
          <button type="button" disabled={isBusy} onClick={() => revise(message)}>
            {message.role === "user" ? "Edit" : "Regenerate"}
          </button>
        </article>
      ))}
      {chat.error && <p role="alert">{chat.error.message}</p>}
      <form onSubmit={send}>
        <input
          aria-label="Message"
          placeholder="Say anything, or “publish” to be asked for approval"
          value={text}
          onChange={(event) => setText(event.target.value)}
        />
        <button type="submit" disabled={isBusy || !text}>
          Send
        </button>
        <button type="button" disabled={!isBusy} onClick={onStop}>
          Stop
        </button>
      </form>
    </>
  );
}
