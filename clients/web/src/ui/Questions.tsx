import {
  type Answer,
  answering,
  parsed,
  type Question,
  verdict,
} from "@threadkeep/client/conversation";
import { ShieldQuestionMark } from "lucide-react";
import { useEffect, useState } from "react";
import { report } from "../state/notices";
import { send, useOutbox } from "../state/outbox";
import { callsOf } from "../state/rows";
import { Data } from "./Code";
import { useConversation, useDelivery, useView } from "./context";
import { Button, TextBox } from "./controls";

/** A card for each thing that the agent waits to be told. The last answer sends them all. */
export function Questions({ questions }: { questions: Question[] }) {
  const { target } = useConversation();
  const [answered, setGiven] = useState<[Question, Answer][]>([]);
  // A later run may ask again under the same id.
  const given = answered.filter(([question]) => questions.includes(question));
  const [{ runId }] = questions;
  const isStored = useOutbox(({ commands }) =>
    commands.some(({ command }) => command?.kind === "answer" && command.runId === runId),
  );
  const refused = useOutbox((outbox) => outbox.refused);
  useEffect(() => {
    if (refused?.kind === "answer") setGiven([]);
  }, [refused]);
  const delivery = useDelivery();
  const isOnItsWay = isStored || given.length === questions.length;

  function statusOf(question: Question) {
    if (isOnItsWay) return delivery;
    return given.some(([asked]) => asked === question) ? "Goes with your other answers" : "";
  }

  function give(question: Question, each: Answer) {
    const answers: typeof given = [...given, [question, each]];
    setGiven(answers);
    if (answers.length < questions.length) return;
    const typed = answers.map(([, each]) => ("payload" in each ? each.payload : undefined));
    const text = typed.filter((each) => typeof each === "string").join("\n\n");
    const command = { kind: "answer" as const, runId, input: answering(answers) };
    send(target.threadId, { text, attachments: [] }, command).catch((error) => {
      setGiven([]);
      report(error);
    });
  }

  return questions.map((question) => (
    <Card
      key={question.id}
      question={question}
      status={statusOf(question)}
      onAnswer={(each) => give(question, each)}
    />
  ));
}

interface CardProps {
  question: Question;
  /** What has become of its answer, once it has one. */
  status: string;
  onAnswer(answer: Answer): void;
}

function Card({ question, status, onAnswer }: CardProps) {
  const { message, toolCallId, responseSchema, expiresAt } = question;
  const call = useView(({ entries = [] }) =>
    entries.flatMap((entry) => callsOf(entry.message)).findLast(({ id }) => id === toolCallId),
  );
  const [reply, setReply] = useState("");
  const resolve = (payload: unknown) => onAnswer({ status: "resolved", payload });
  const hasExpired = Date.parse(expiresAt ?? "") < Date.now();
  const takesVerdict = !hasExpired && verdict(question, true) !== undefined;
  // With neither a schema nor a call, there is no telling which kind of answer is wanted.
  const takesReply = !hasExpired && !(takesVerdict && (responseSchema || toolCallId));
  const wantsJson = responseSchema && responseSchema.type !== "string";
  const payload = wantsJson ? parsed(reply) : reply.trim() || undefined;
  const sendReply = () => payload !== undefined && resolve(payload);

  return (
    <fieldset className="question" aria-label="Approval" disabled={status !== ""}>
      <p role="alert">
        <ShieldQuestionMark />
        <b>{message || "The agent needs your answer to go on."}</b>
      </p>
      {call && <Data label={call.function.name} value={call.function.arguments} />}
      {takesReply && wantsJson && (
        <Data label="Answer in JSON, by this schema" value={responseSchema} />
      )}
      {takesReply && (
        <TextBox
          aria-label="Answer"
          placeholder="Your answer"
          value={reply}
          onChange={({ target }) => setReply(target.value)}
          onEnter={sendReply}
        />
      )}
      <div className="buttons">
        {hasExpired && <span className="hint">This has expired.</span>}
        {status && <span className="hint">{status}</span>}
        {takesReply && (
          <Button disabled={payload === undefined} onClick={sendReply}>
            Reply
          </Button>
        )}
        {takesVerdict ? (
          <>
            <Button onClick={() => resolve(verdict(question, false))}>Decline</Button>
            <Button className="primary" onClick={() => resolve(verdict(question, true))}>
              Approve
            </Button>
          </>
        ) : (
          <Button onClick={() => onAnswer({ status: "cancelled" })}>Dismiss</Button>
        )}
      </div>
    </fieldset>
  );
}
