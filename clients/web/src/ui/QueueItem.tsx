import { useSortable } from "@dnd-kit/sortable";
import type { QueueItem as Item } from "@threadkeep/client";
import { Check, GripVertical, Paperclip, Pencil, SendHorizontal, Trash2, X } from "lucide-react";
import { useEffect, useRef, useState } from "react";
import { flushSync } from "react-dom";
import { addToDraft } from "../state/drafts";
import { notify, report } from "../state/notices";
import { send, useOutbox } from "../state/outbox";
import { keep } from "../state/server";
import { useConversation, useDelivery } from "./context";
import { focusAtEnd, IconButton, TextBox } from "./controls";

export function QueueItem({ item }: { item: Item }) {
  const request = { ...useConversation().target, itemId: item.id };
  const [isEditing, setEditing] = useState(false);
  const pencil = useRef<HTMLButtonElement>(null);
  const { setNodeRef, attributes, listeners, transform, transition, isDragging } = useSortable({
    id: item.id,
  });
  const edited = useOutbox(({ commands }) =>
    commands.findLast(({ command }) => command?.kind === "edit" && command.itemId === item.id),
  );
  const text = edited?.text ?? item.text;
  const delivery = useDelivery();
  const { body } = item.input?.messages.at(-1) ?? {};
  const hasFiles = body?.case === "contentParts" && body.value.parts.some((part) => part.source);

  function closeEditor() {
    flushSync(() => setEditing(false));
    pencil.current?.focus();
  }

  return (
    <li
      ref={setNodeRef}
      data-dragging={isDragging}
      style={{ transform: `translateY(${transform?.y ?? 0}px)`, transition }}
    >
      <IconButton
        className="grip"
        icon={GripVertical}
        label="Reorder"
        {...attributes}
        {...listeners}
      />
      {isEditing ? (
        <Editor item={{ ...item, text }} onClose={closeEditor} />
      ) : (
        <>
          {hasFiles && <Paperclip role="img" aria-label="Has attachments" />}
          <p dir="auto">{text}</p>
          {text !== item.text && <span className="hint">{delivery}</span>}
          {/* Saving a text that came cut short would lose the rest of it. */}
          <IconButton
            ref={pencil}
            icon={Pencil}
            label="Edit"
            disabled={item.truncated}
            onClick={() => setEditing(true)}
          />
          <IconButton
            icon={SendHorizontal}
            label="Send now"
            disabled={text !== item.text}
            onClick={() => keep.queue.sendNow(request)}
          />
          <IconButton icon={Trash2} label="Remove" onClick={() => keep.queue.removeItem(request)} />
        </>
      )}
    </li>
  );
}

/** The item can be sent while it is being edited. The edit then moves to the input. */
function Editor({ item, onClose }: { item: Item; onClose(): void }) {
  const { target } = useConversation();
  const [text, setText] = useState(item.text);
  const unsaved = useRef("");
  useEffect(() => () => rescue(target.threadId, unsaved.current), [target]);

  function close() {
    unsaved.current = "";
    onClose();
  }

  function save() {
    if (!text.trim()) return;
    close();
    if (text === item.text) return;
    const command = { kind: "edit" as const, itemId: item.id };
    send(target.threadId, { text, attachments: [] }, command).catch(report);
  }

  return (
    <>
      <TextBox
        ref={focusAtEnd}
        aria-label="Queued message"
        value={text}
        onChange={({ target: { value } }) => {
          setText(value);
          unsaved.current = value;
        }}
        onEnter={save}
        onEscape={close}
      />
      <IconButton icon={Check} label="Save" disabled={!text.trim()} onClick={save} />
      <IconButton icon={X} label="Cancel" onClick={close} />
    </>
  );
}

function rescue(threadId: string, text: string): void {
  if (!text) return;
  addToDraft(threadId, { text });
  notify("The message was not changed. Your edit is kept in the input.");
}
