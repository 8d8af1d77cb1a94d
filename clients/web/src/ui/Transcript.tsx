import { RunStatus } from "@threadkeep/client";
import { explain } from "@threadkeep/client/conversation";
import { ArrowDown } from "lucide-react";
import { useEffect, useMemo, useState } from "react";
import logo from "../logo.svg";
import { useOutbox } from "../state/outbox";
import { type Row, rowsOf } from "../state/rows";
import { isUnauthenticated } from "../state/server";
import { useConversation, useIsLive, useView } from "./context";
import { IconButton } from "./controls";
import { usePinnedScroll } from "./pinning";
import { Questions } from "./Questions";
import { Rows } from "./Rows";
import { Note } from "./steps";
import { UnsentMessage } from "./UserMessage";

export function Transcript() {
  const entries = useView((view) => view.entries);
  const canCancel = useView(({ thread }) => thread?.canCancelRollback ?? false);
  const questions = useView((view) => view.questions);
  // Whoever is not signed in is asked for a token instead.
  const refusal = useView(
    ({ connection, refusal }) =>
      connection === "refused" && !isUnauthenticated(refusal) && explain(refusal),
  );
  const isLive = useIsLive();
  const isWaiting = useView(({ thread }) => thread?.status === RunStatus.WAITING);
  const rows = useMemo(() => rowsOf(entries ?? [], canCancel), [entries, canCancel]);
  const unsent = useUnsent(rows);
  const [scroller, setScroller] = useState<HTMLElement | null>(null);
  const { isPinned, pin } = usePinnedScroll(scroller);
  const last = rows.at(-1);
  const newestUnsent = unsent.at(-1)?.id;
  useEffect(() => {
    if (newestUnsent) pin();
  }, [newestUnsent, pin]);

  return (
    <div className="transcript">
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: so that the keyboard can scroll it */}
      <section ref={setScroller} className="scroller" aria-label="Conversation" tabIndex={0}>
        <div className="column">
          {scroller && last && <Rows rows={rows} scroller={scroller} />}
          {isLive && !(last && "isGrowing" in last && last.isGrowing) && (
            <p className="working" role="img" aria-label="The agent is working" />
          )}
          {questions.length > 0 && <Questions key={questions[0].id} questions={questions} />}
          {isWaiting && !questions.length && (
            <div className="belated">
              <Note>
                The agent waits for the result of a tool that this chat does not have. Use Send now
                on a message to go on without it.
              </Note>
            </div>
          )}
          {unsent.map((message) => (
            <UnsentMessage key={message.id} message={message} />
          ))}
          {refusal && (
            <p className="failure" role="alert">
              {refusal}
            </p>
          )}
        </div>
      </section>
      {entries && !last && !unsent.length && !isLive && !refusal && <Welcome />}
      {!isPinned && (
        <IconButton
          className="round to-end"
          icon={ArrowDown}
          label="Go to the latest message"
          onClick={pin}
        />
      )}
      <p className="unseen" aria-live="polite">
        {announcement(last)}
      </p>
    </div>
  );
}

/** This thread's messages in the outbox, less those that the stream has brought already. */
function useUnsent(rows: Row[]) {
  const { threadId } = useConversation().target;
  const queue = useView((view) => view.queue);
  const hasArrived = (id: string) =>
    queue.some((item) => item.id === id) || rows.some(({ run }) => run.runId === id);
  return useOutbox().unsent.filter((each) => each.threadId === threadId && !hasArrived(each.id));
}

/** A screen reader is given an answer when it is whole, rather than token by token. */
function announcement(last: Row | undefined): string {
  if (last?.run.status === RunStatus.LIVE) return "The agent is working.";
  if (last?.kind === "ending") return last.run.errorMessage || "Stopped.";
  return last?.kind === "text" ? `The agent said: ${last.text.slice(0, 1000)}` : "";
}

function Welcome() {
  return (
    <div className="welcome">
      <img src={logo} alt="" />
      <h2>Start a conversation</h2>
      <p>Refresh in mid-answer, queue your next message, or roll back. Nothing is lost.</p>
    </div>
  );
}
