import { getToolName, isToolUIPart, type UIMessage } from "ai";

interface Props {
  part: UIMessage["parts"][number];
  onAnswer: (answer: { id: string; approved: boolean }) => void;
}

export function Part({ part, onAnswer }: Props) {
  if (part.type === "text") return <p>{part.text}</p>;
  if (part.type === "reasoning") return <i>{part.text}</i>;
  if (!isToolUIPart(part)) return null;
  return (
    <p>
      <code>
        {getToolName(part)}({JSON.stringify(part.input)})
      </code>{" "}
      {part.state === "approval-requested"
        ? [true, false].map((approved) => (
            <button
              key={`${approved}`}
              type="button"
              onClick={() => onAnswer({ id: part.approval.id, approved })}
            >
              {approved ? "Approve" : "Decline"}
            </button>
          ))
        : (JSON.stringify(part.output) ?? part.state)}
    </p>
  );
}
