import type { Run } from "@threadkeep/client";
import { ShieldQuestionMark } from "lucide-react";
import { useDecisions } from "../state/decisions";
import { useConversation } from "./context";

/** The answers that a run began with, each after its question. */
export function Decisions({ run }: { run: Run }) {
  const decisions = useDecisions(useConversation().target, run.parentRunId, run.resumeJson);
  return decisions.map(({ question, choice, reply }, at) => (
    <p key={at} role="note" className={run.rolledBack ? "note rolled-back" : "note"}>
      <ShieldQuestionMark />
      <span dir="auto">
        {question} <b>{choice}</b> {reply}
      </span>
    </p>
  ));
}
