import {
  ActionBarPrimitive as Actions,
  AttachmentPrimitive as Attachment,
  BranchPickerPrimitive as Branches,
  ComposerPrimitive as Composer,
  ErrorPrimitive,
  MessagePrimitive as Message,
  type ReasoningMessagePartProps,
  type TextMessagePartProps,
  type ToolCallMessagePartProps,
} from "@assistant-ui/react";

const PARTS = { Text: Paragraph, Reasoning, tools: { Fallback: ToolCall } };

export function Question() {
  return (
    <Message.Root className="question">
      <article>
        <Message.Parts />
        <Message.Attachments>
          {() => (
            <p className="faint">
              <Attachment.Name />
            </p>
          )}
        </Message.Attachments>
      </article>
      <Actions.Root className="actions">
        <Actions.Edit>Edit</Actions.Edit>
        <Picker />
      </Actions.Root>
    </Message.Root>
  );
}

export function Answer() {
  return (
    <Message.Root>
      <article>
        <Message.Parts components={PARTS} />
        <Message.Error>
          <ErrorPrimitive.Root>
            <ErrorPrimitive.Message />
          </ErrorPrimitive.Root>
        </Message.Error>
      </article>
      <Actions.Root className="actions">
        <Actions.Reload>Reload</Actions.Reload>
        <Actions.FeedbackPositive>Good</Actions.FeedbackPositive>
        <Actions.FeedbackNegative>Bad</Actions.FeedbackNegative>
        <Picker />
      </Actions.Root>
    </Message.Root>
  );
}

export function Editor() {
  return (
    <Composer.Root>
      <Composer.Input aria-label="Edited message" />
      <Composer.Cancel>Cancel</Composer.Cancel>
      <Composer.Send>Save</Composer.Send>
    </Composer.Root>
  );
}

function Picker() {
  return (
    <Branches.Root hideWhenSingleBranch>
      <Branches.Previous aria-label="Previous branch">‹</Branches.Previous> <Branches.Number /> of{" "}
      <Branches.Count /> <Branches.Next aria-label="Next branch">›</Branches.Next>
    </Branches.Root>
  );
}

function Paragraph({ text }: TextMessagePartProps) {
  return <p>{text}</p>;
}

function Reasoning({ text }: ReasoningMessagePartProps) {
  return <p className="faint">{text}</p>;
}

function ToolCall(props: ToolCallMessagePartProps) {
  const { toolName, argsText, result, approval, respondToApproval } = props;
  const isOpen = approval && approval.approved === undefined && !approval.resolution;
  return (
    <div className="call">
      <code>
        {toolName}({argsText}) {result !== undefined && `→ ${JSON.stringify(result)}`}
      </code>
      {isOpen && (
        <p>
          {approval.prompt}{" "}
          <button type="button" onClick={() => respondToApproval({ approved: true })}>
            Approve
          </button>{" "}
          <button type="button" onClick={() => respondToApproval({ approved: false })}>
            Decline
          </button>
        </p>
      )}
    </div>
  );
}
