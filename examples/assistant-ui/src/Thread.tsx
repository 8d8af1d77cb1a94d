import {
  AttachmentPrimitive as Attachment,
  AuiIf,
  ComposerPrimitive as Composer,
  ThreadPrimitive,
} from "@assistant-ui/react";
import { Answer, Editor, Question } from "./messages";

export function Thread() {
  return (
    <ThreadPrimitive.Root asChild>
      <main>
        <ThreadPrimitive.Viewport className="messages">
          <ThreadPrimitive.Messages>
            {({ message }) => {
              if (message.composer.isEditing) return <Editor />;
              return message.role === "assistant" ? <Answer /> : <Question />;
            }}
          </ThreadPrimitive.Messages>
        </ThreadPrimitive.Viewport>
        <Composer.Root>
          <Composer.Attachments>
            {() => (
              <Attachment.Remove>
                <Attachment.Name /> ×
              </Attachment.Remove>
            )}
          </Composer.Attachments>
          <Composer.Input aria-label="Message" placeholder='Say anything, or "approval"' />
          <Composer.AddAttachment>Attach</Composer.AddAttachment>
          <AuiIf condition={({ thread }) => !thread.isRunning}>
            <Composer.Send>Send</Composer.Send>
          </AuiIf>
          <AuiIf condition={({ thread }) => thread.isRunning}>
            <Composer.Cancel>Stop</Composer.Cancel>
          </AuiIf>
        </Composer.Root>
      </main>
    </ThreadPrimitive.Root>
  );
}
