import { RunStatus } from "@threadkeep/client";
import { explain } from "@threadkeep/client/conversation";
import { Contrast, LogOut, Pencil, SquarePen, Trash2 } from "lucide-react";
import { useRef, useState } from "react";
import logo from "../logo.svg";
import { linkTo, useAddress } from "../state/address";
import { report } from "../state/notices";
import { useOutbox } from "../state/outbox";
import { toggleTheme } from "../state/preferences";
import { renameThread, useThreads } from "../state/threads";
import { signOut, token } from "../state/token";
import { Button, IconButton, TextBox } from "./controls";
import { DeleteDialog } from "./DeleteDialog";

/** On a phone it is a popover, which the header opens by this id. */
export const SIDEBAR_ID = "threads";

interface Listed {
  threadId: string;
  title: string;
  status?: RunStatus;
}

const ACTIVITY: Partial<Record<RunStatus, string>> = {
  [RunStatus.LIVE]: "Working",
  [RunStatus.WAITING]: "Waiting for you",
};

export function Sidebar() {
  const { data: stored = [], error, isSuccess, hasNextPage, fetchNextPage } = useThreads();
  const { unsent } = useOutbox();
  // Its dialog is outside the list, since moving a dialog in the page makes it no longer modal.
  const [doomed, setDoomed] = useState<Listed>();
  // A thread that was begun offline exists only here so far.
  const begun = unsent.toReversed().map(({ threadId, text }) => ({ threadId, title: text }));
  const threads = new Map<string, Listed>([...begun, ...stored].map((t) => [t.threadId, t]));

  return (
    <nav id={SIDEBAR_ID} popover="auto" aria-label="Threads">
      <p className="brand">
        <img src={logo} alt="" /> Threadkeep
      </p>
      <a className="button" href={linkTo()} onClick={closeSidebar}>
        <SquarePen /> New chat
      </a>
      <ul>
        {[...threads.values()].map((thread) => (
          <Item key={thread.threadId} {...thread} onDelete={() => setDoomed(thread)} />
        ))}
        {isSuccess && !threads.size && <li className="hint">No threads yet.</li>}
        {error && !threads.size && <li className="hint">{explain(error)}</li>}
        {hasNextPage && (
          <li>
            <Button className="quiet" onClick={fetchNextPage}>
              Show older threads
            </Button>
          </li>
        )}
      </ul>
      <div className="tools">
        <IconButton
          icon={Contrast}
          label="Switch between light and dark"
          repeats
          onClick={toggleTheme}
        />
        {token && <IconButton icon={LogOut} label="Sign out" onClick={signOut} />}
      </div>
      {doomed && (
        <DeleteDialog
          threadId={doomed.threadId}
          name={doomed.title || "Untitled"}
          onClose={() => setDoomed(undefined)}
        />
      )}
    </nav>
  );
}

function Item({ threadId, title, status, onDelete }: Listed & { onDelete(): void }) {
  const isOpen = useAddress((address) => address.threadId === threadId);
  const [isRenaming, setRenaming] = useState(false);
  const link = useRef<HTMLAnchorElement>(null);
  const activity = ACTIVITY[status ?? RunStatus.UNSPECIFIED];
  const name = title || "Untitled";

  return (
    <li className="thread">
      <a ref={link} href={linkTo(threadId)} aria-current={isOpen && "page"} onClick={closeSidebar}>
        <span dir="auto">{name}</span>
        {activity !== undefined && (
          <i
            className="dot"
            role="img"
            aria-label={activity}
            title={activity}
            data-live={status === RunStatus.LIVE}
          />
        )}
      </a>
      <span className="actions">
        <IconButton icon={Pencil} label="Rename" onClick={() => setRenaming(true)} />
        <IconButton icon={Trash2} label="Delete" onClick={onDelete} />
      </span>
      {isRenaming && (
        <TitleEditor
          threadId={threadId}
          title={title}
          onLeave={() => link.current?.focus()}
          onDone={() => setRenaming(false)}
        />
      )}
    </li>
  );
}

/** It saves when it loses the focus, which both Enter and Escape make it do. */
function TitleEditor(props: Listed & { onLeave(): void; onDone(): void }) {
  const isWanted = useRef(true);
  function save(title: string) {
    if (!isWanted.current || !title || title === props.title) return props.onDone();
    renameThread(props.threadId, title).then(props.onDone, report);
  }
  return (
    <TextBox
      ref={selectAll}
      aria-label="Title"
      defaultValue={props.title}
      onEnter={props.onLeave}
      onEscape={() => {
        isWanted.current = false;
        props.onLeave();
      }}
      onBlur={({ target }) => save(target.value.trim())}
    />
  );
}

function selectAll(box: HTMLTextAreaElement | null): void {
  box?.focus();
  box?.select();
}

function closeSidebar(): void {
  document.getElementById(SIDEBAR_ID)?.togglePopover(false);
}
