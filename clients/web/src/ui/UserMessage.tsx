import { type ContentPart, contentToText } from "@ag-ui/core";
import type { Run } from "@threadkeep/client";
import { ChevronLeft, ChevronRight, RotateCcw } from "lucide-react";
import { propose, rollback, switchTo } from "../state/moves";
import { resend, takeBack, type Unsent } from "../state/outbox";
import type { Row } from "../state/rows";
import { Attachments } from "./Attachments";
import { useConversation, useDelivery, useView } from "./context";
import { Button, IconButton } from "./controls";

export function UserMessage({ message, run, opensTurn }: Extract<Row, { kind: "user" }>) {
  const conversation = useConversation();
  const canMove = opensTurn && !run.rolledBack;
  return (
    <div className="user">
      <Attachments content={message.content} />
      <div className="line">
        {canMove && (
          <IconButton
            className="on-demand"
            icon={RotateCcw}
            label="Roll back"
            onClick={() => propose(conversation, rollback(message.id))}
          />
        )}
        <Bubble content={message.content} />
      </div>
      {canMove && run.siblingRunIds.length > 1 && <Branches run={run} />}
    </div>
  );
}

export function UnsentMessage({ message }: { message: Unsent }) {
  const isConnected = useView((view) => view.connection === "connected");
  const waiting = useDelivery();
  return (
    <article className="user unsent" aria-label="You, not sent yet">
      <Attachments content={message.attachments} />
      <Bubble content={message.text} />
      <p className="delivery">
        {message.refusal ? (
          <span className="bad" role="alert">
            Not sent. {message.refusal}
          </span>
        ) : (
          waiting
        )}
        {message.refusal && (
          <Button className="small" onClick={() => resend(message)}>
            Retry
          </Button>
        )}
        {/* One that is on its way can no longer be held back. */}
        {(message.refusal || !isConnected) && (
          <Button className="small" onClick={() => takeBack(message)}>
            Edit
          </Button>
        )}
      </p>
    </article>
  );
}

/** What a user wrote is shown as it was typed, and never as Markdown. */
function Bubble({ content }: { content: string | ContentPart[] }) {
  const text = contentToText(content);
  return (
    text && (
      <p className="bubble" dir="auto">
        {text}
      </p>
    )
  );
}

function Branches({ run: { runId, siblingRunIds, siblingCount, siblingIndex } }: { run: Run }) {
  const conversation = useConversation();
  const at = siblingRunIds.indexOf(runId);
  const to = (sibling: string | undefined) => ({
    disabled: !sibling,
    repeats: true,
    onClick: () => sibling && propose(conversation, switchTo(sibling)),
  });
  return (
    <div className="branches">
      <IconButton icon={ChevronLeft} label="Previous branch" {...to(siblingRunIds[at - 1])} />
      Branch {siblingIndex + 1} of {siblingCount}
      <IconButton icon={ChevronRight} label="Next branch" {...to(siblingRunIds[at + 1])} />
    </div>
  );
}
