import { RunStatus } from "@threadkeep/client";
import { ArrowUp, ListPlus, Paperclip, Square, X } from "lucide-react";
import { type SyntheticEvent, useEffect, useRef } from "react";
import { openThread } from "../state/address";
import { attach, nameOf } from "../state/attachments";
import { stop } from "../state/commands";
import { addToDraft, EMPTY, editDraft, restoreDraft, useDraft } from "../state/drafts";
import { report } from "../state/notices";
import { send } from "../state/outbox";
import { useConversation, useIsLive, useView } from "./context";
import { IconButton, TextBox } from "./controls";

export function Composer({ draftId }: { draftId: string }) {
  const { target } = useConversation();
  const draft = useDraft(draftId);
  const isLive = useIsLive();
  const queues = useView(({ thread }) => thread?.status === RunStatus.WAITING) || isLive;
  const box = useRef<HTMLTextAreaElement>(null);
  const picker = useRef<HTMLInputElement>(null);
  const isEmpty = !draft.text.trim() && !draft.attachments.length;
  useEffect(() => void restoreDraft(draftId), [draftId]);

  function submit() {
    box.current?.focus();
    if (isEmpty) return;
    // In this order, storage has the message in one place or the other at every moment.
    send(target.threadId, draft).catch(report);
    editDraft(draftId, EMPTY);
    openThread(target.threadId);
  }

  function take(event: SyntheticEvent, files: FileList | null) {
    if (!files?.length) return;
    event.preventDefault();
    attach([...files], draft.attachments).then(
      (attachments) => addToDraft(draftId, { attachments }),
      report,
    );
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
        onEnter={submit}
      />
      {isLive && (
        <IconButton
          className="round stop"
          icon={Square}
          label="Stop"
          onClick={() => {
            box.current?.focus();
            return stop(target);
          }}
        />
      )}
      <IconButton
        className="round primary"
        icon={queues ? ListPlus : ArrowUp}
        label={queues ? "Add to queue" : "Send"}
        disabled={isEmpty}
        onClick={submit}
      />
    </form>
  );
}
