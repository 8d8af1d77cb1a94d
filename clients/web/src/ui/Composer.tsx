import { RunStatus } from "@threadkeep/client";
import { ArrowUp, ListPlus, Paperclip, Square, X } from "lucide-react";
import { type SyntheticEvent, useEffect, useRef } from "react";
import { openThread } from "../state/address";
import { attach, nameOf } from "../state/attachments";
import { stop } from "../state/commands";
import {
  addToDraft,
  draftOf,
  EMPTY,
  editDraft,
  isBlank,
  restoreDraft,
  useDraft,
} from "../state/drafts";
import { report } from "../state/notices";
import { send } from "../state/outbox";
import { useConversation, useIsLive, useView } from "./context";
import { IconButton, TextBox } from "./controls";

export function Composer({ draftId }: { draftId: string }) {
  const { target } = useConversation();
  const draft = useDraft(draftId);
  const isLive = useIsLive();
  const runId = useView(({ thread }) => thread?.headRunId ?? "");
  const queues = useView(({ thread }) => thread?.status === RunStatus.WAITING) || isLive;
  const box = useRef<HTMLTextAreaElement>(null);
  const picker = useRef<HTMLInputElement>(null);
  const reading = useRef<Promise<void>>(undefined);
  useEffect(() => void restoreDraft(draftId), [draftId]);

  async function submit() {
    box.current?.focus();
    if (reading.current) await reading.current; // A file belongs to the text that it came with.
    const draft = draftOf(draftId);
    if (isBlank(draft)) return;
    // In this order, storage has the message in one place or the other at every moment.
    send(target.threadId, draft).catch(report);
    editDraft(draftId, EMPTY);
    openThread(target.threadId);
  }

  function take(event: SyntheticEvent, files: FileList | null) {
    if (!files?.length) return;
    event.preventDefault();
    const picked = [...files];
    const read = async () => {
      addToDraft(draftId, { attachments: await attach(picked, draftOf(draftId).attachments) });
    };
    const done = (reading.current ?? Promise.resolve()).then(read, read).finally(() => {
      if (reading.current === done) reading.current = undefined;
    });
    reading.current = done;
    done.catch(report);
  }

  return (
    <form
      className="composer"
      aria-label="New message"
      onDragOver={(event) => event.preventDefault()}
      onDrop={(event) => take(event, event.dataTransfer.files)}
    >
      {draft.attachments.length > 0 && (
        <ul className="chips">
          {draft.attachments.map((attachment, at) => (
            <li className="chip" key={at}>
              <span>{nameOf(attachment)}</span>
              <IconButton
                icon={X}
                label={`Remove ${nameOf(attachment)}`}
                onClick={() =>
                  editDraft(draftId, { attachments: draft.attachments.toSpliced(at, 1) })
                }
              />
            </li>
          ))}
        </ul>
      )}
      <IconButton icon={Paperclip} label="Attach files" onClick={() => picker.current?.click()} />
      <input
        ref={picker}
        type="file"
        multiple
        hidden
        onChange={(event) => {
          take(event, event.target.files);
          event.target.value = ""; // So that the same file can be picked again.
        }}
      />
      <TextBox
        ref={box}
        // On a touch screen, the focus would raise a keyboard over the conversation.
        autoFocus={matchMedia("(pointer: fine)").matches}
        aria-label="Message"
        placeholder={queues ? "Queue a message" : "Send a message"}
        enterKeyHint="send"
        value={draft.text}
        onChange={(event) => editDraft(draftId, { text: event.target.value })}
        // Text that is copied from an office program comes with a picture of itself.
        onPaste={(event) =>
          event.clipboardData.getData("text") || take(event, event.clipboardData.files)
        }
        onEnter={() => submit().catch(report)}
      />
      {isLive && (
        <IconButton
          className="round stop"
          icon={Square}
          label="Stop"
          onClick={() => {
            box.current?.focus();
            return stop(target, runId);
          }}
        />
      )}
      <IconButton
        className="round primary"
        icon={queues ? ListPlus : ArrowUp}
        label={queues ? "Add to queue" : "Send"}
        disabled={isBlank(draft)}
        onClick={submit}
      />
    </form>
  );
}
