/** What the agent does on the way to an answer. Each is one line until it is opened. */

import { contentToText } from "@ag-ui/core";
import { RunStatus } from "@threadkeep/client";
import {
  Ban,
  Check,
  ChevronRight,
  CircleAlert,
  Info,
  LoaderCircle,
  type LucideIcon,
  Wrench,
} from "lucide-react";
import { type ReactNode, useState } from "react";
import { useDecisions } from "../state/decisions";
import type { Row } from "../state/rows";
import { Attachments } from "./Attachments";
import { Data } from "./Code";
import { useConversation } from "./context";

interface StepProps {
  icon: LucideIcon;
  title: ReactNode;
  /** Its start is shown beside the title. */
  gist?: string;
  status?: ReactNode;
  children: ReactNode;
}

export function Step({ icon: Icon, title, gist, status, children }: StepProps) {
  const [isOpen, setOpen] = useState(false);
  return (
    <details className="step" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <Icon />
        <b>{title}</b>
        {status}
        <span className="gist">{!isOpen && gist?.slice(0, 160)}</span>
        <ChevronRight className="chevron" />
      </summary>
      {isOpen && <div>{children}</div>}
    </details>
  );
}

export function Note({ children }: { children: ReactNode }) {
  return (
    <p role="note" className="note">
      <Info />
      <span>{children}</span>
    </p>
  );
}

export function ToolCall({ call, result, run, resumeJson }: Extract<Row, { kind: "call" }>) {
  const isDeclined = useDecisions(useConversation().target, run.runId, resumeJson).some(
    ({ toolCallId, choice }) =>
      call && toolCallId === call.id && (choice === "Declined" || choice === "Dismissed"),
  );
  const output = result && (result.error ?? contentToText(result.content));
  const status = isDeclined ? (
    <Ban role="img" aria-label="Declined" />
  ) : result?.error ? (
    <CircleAlert className="bad" role="img" aria-label="Failed" />
  ) : result ? (
    <Check className="good" role="img" aria-label="Done" />
  ) : (
    run.status === RunStatus.LIVE && (
      <LoaderCircle className="spinning" role="img" aria-label="Running" />
    )
  );
  return (
    <Step
      icon={Wrench}
      title={<code>{call?.function.name ?? "Result"}</code>}
      status={status}
      gist={output ?? call?.function.arguments}
    >
      {call && <Data label="Arguments" value={call.function.arguments} />}
      {result?.error && <Data label="Error" value={result.error} />}
      {result?.content && <Data label="Result" value={contentToText(result.content)} />}
      <Attachments content={result?.content} />
    </Step>
  );
}
