/** What a run asked, with what the user answered. */
import { useQuery } from "@tanstack/react-query";
import { parsed, type Target } from "@threadkeep/client/conversation";
import { keep } from "./server";

export interface Decision {
  question: string;
  toolCallId?: string;
  choice: "Approved" | "Declined" | "Dismissed" | "Replied";
  reply?: string;
}

/** `resumeJson` is that of the run which answered. A listing has no questions, so they come later. */
export function useDecisions(target: Target, askerId: string, resumeJson?: string): Decision[] {
  const { data: asked } = useQuery({
    queryKey: ["questions", target.threadId, askerId],
    queryFn: ({ signal }) => keep.runs.getRun({ ...target, runId: askerId }, { signal }),
    enabled: resumeJson !== undefined && askerId !== "",
    staleTime: Number.POSITIVE_INFINITY,
  });
  if (resumeJson === undefined) return [];
  const resume = JSON.parse(resumeJson);
  if (!(Array.isArray(resume) && resume[0]?.interruptId)) {
    // LangGraph's own way of asking. Its value may be JSON inside a string.
    const value = JSON.parse(asked?.questionsJson[0] ?? '""');
    const said = typeof value === "string" ? (parsed(value) ?? value) : value;
    return [{ question: asText(said?.message ?? said), ...choiceOf(resume) }];
  }
  return resume.map(({ interruptId, status, payload }) => {
    const { message = "", toolCallId } =
      asked?.interrupts.find(({ id }) => id === interruptId) ?? {};
    const answer = status === "cancelled" ? { choice: "Dismissed" as const } : choiceOf(payload);
    return { question: message, toolCallId, ...answer };
  });
}

function choiceOf(payload: unknown): Pick<Decision, "choice" | "reply"> {
  const { approved = payload, decisions, ...rest } = Object(payload);
  const kinds = Array.isArray(decisions) ? decisions.map((each) => each?.type) : [];
  const isAll = (kind: string) => kinds.length > 0 && kinds.every((each) => each === kind);
  const reply = Object.keys(rest).length ? asText(payload) : undefined;
  if (approved === true || isAll("approve")) return { choice: "Approved", reply };
  if (approved === false || isAll("reject")) return { choice: "Declined", reply };
  return { choice: "Replied", reply: asText(payload) };
}

function asText(value: unknown): string {
  return typeof value === "string" ? value : JSON.stringify(value);
}
