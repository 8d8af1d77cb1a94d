import { RunStatus } from "@threadkeep/client";
import {
  CircleAlert,
  CircleStop,
  GitBranch,
  Info,
  Lightbulb,
  RefreshCw,
  RotateCcw,
} from "lucide-react";
import { memo } from "react";
import { goOn } from "../state/commands";
import { cancelRollback, propose, retry, switchTo } from "../state/moves";
import type { Row } from "../state/rows";
import { Data } from "./Code";
import { useConversation } from "./context";
import { Button } from "./controls";
import { Decisions } from "./Decisions";
import { Markdown } from "./Markdown";
import { Note, Step, ToolCall } from "./steps";
import { UserMessage } from "./UserMessage";

type RowOf<Kind> = Extract<Row, { kind: Kind }>;
type Article = Exclude<Row, RowOf<"divider" | "decisions" | "note">>;

const LABELS: Record<Article["kind"], string> = {
  user: "You",
  text: "Agent",
  reasoning: "Reasoning",
  call: "Tool call",
  aside: "Note",
  large: "Note",
  ending: "Ending",
};

/** Each field of a row keeps its identity until it changes, so a token renders one row. */
export const RowView = memo((row: Row) => {
  if (row.kind === "divider") return <Divider {...row} />;
  if (row.kind === "decisions") return <Decisions {...row} />;
  if (row.kind === "note") return <Note>{row.text}</Note>;
  const { rolledBack } = row.run;
  return (
    <article
      className={rolledBack ? "rolled-back" : undefined}
      aria-label={LABELS[row.kind] + (rolledBack ? ", rolled back" : "")}
      tabIndex={row.kind === "user" ? 0 : undefined}
    >
      <Body {...row} />
    </article>
  );
});

function Body(row: Article) {
  switch (row.kind) {
    case "user":
      return <UserMessage {...row} />;
    case "text":
      return <Markdown {...row} />;
    case "reasoning":
      return (
        <Step icon={Lightbulb} title={row.isGrowing ? "Thinking…" : "Reasoning"} gist={row.text}>
          <Markdown {...row} />
        </Step>
      );
    case "call":
      return <ToolCall {...row} />;
    case "aside":
      return (
        <Step icon={Info} title={row.label}>
          <Data value={row.content} />
        </Step>
      );
    case "large":
      return <p className="hint">This message is too large to show while it is rolled back.</p>;
    case "ending":
      return <Ending {...row} />;
  }
}

function Ending({ run, asked, endedOn }: RowOf<"ending">) {
  const conversation = useConversation();
  const hasFailed = run.status === RunStatus.FAILED;
  return (
    <div className={hasFailed ? "failure" : "stopped"}>
      {hasFailed ? <CircleAlert /> : <CircleStop />}
      <p>
        {hasFailed ? run.errorMessage || "The run failed." : "Stopped"}
        {run.errorCode && <code>{run.errorCode}</code>}
      </p>
      {(asked || endedOn) && (
        <Button
          className="small"
          icon={RefreshCw}
          onClick={() =>
            asked
              ? propose(conversation, retry(asked))
              : goOn(conversation.target, endedOn === "text")
          }
        >
          Retry
        </Button>
      )}
    </div>
  );
}

function Divider({ run, isRollback, canCancel }: RowOf<"divider">) {
  const conversation = useConversation();
  const move = canCancel ? cancelRollback : switchTo(run.runId);
  return (
    <div className="divider">
      {isRollback ? <RotateCcw /> : <GitBranch />}
      {isRollback ? "Rolled back" : "Another branch"}
      <Button className="small" onClick={() => propose(conversation, move)}>
        {canCancel ? "Cancel rollback" : "Switch to it"}
      </Button>
    </div>
  );
}
