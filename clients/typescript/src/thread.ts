import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { type CallOptions, type Client, Code, ConnectError } from "@connectrpc/connect";
import { RunError } from "./errors.js";
import type { HistoryService } from "./gen/threadkeep/v1/history_service_pb.js";
import { ContentPartsSchema, type Message } from "./gen/threadkeep/v1/messages_pb.js";
import {
  type GetRunResponse,
  IfBusy,
  type RunRequestSchema,
  type RunResponse,
  type RunService,
} from "./gen/threadkeep/v1/run_service_pb.js";
import { RunStatus } from "./gen/threadkeep/v1/threads_pb.js";
import { newId } from "./ids.js";
import { RunStream, throwIfFailed } from "./run-stream.js";

type RunInit = Omit<MessageInitShape<typeof RunRequestSchema>, "$typeName">;

interface Calls {
  run: (request: RunInit, call?: CallOptions) => AsyncGenerator<RunResponse>;
  runs: Client<typeof RunService>;
  history: Client<typeof HistoryService>;
}

export interface ThreadNames {
  app?: string;
  userId?: string;
}

export interface SendOptions {
  /** An AG-UI run input, in its own spelling. */
  input?: Record<string, unknown>;
  ifBusy?: "reject" | "enqueue" | "interrupt";
  /** Becomes the run's id. Sending it again only joins that run. */
  requestId?: string;
  /** Called if the events start over with a snapshot, as when the run's server was lost. */
  onRestart?: () => void;
  /** Stops the reading and waiting, but not the run. */
  signal?: AbortSignal;
}

type AgainOptions = Omit<SendOptions, "input" | "ifBusy">;

const IF_BUSY = { reject: IfBusy.REJECT, enqueue: IfBusy.ENQUEUE, interrupt: IfBusy.INTERRUPT };

export class ThreadHandle {
  constructor(
    private readonly calls: Calls,
    private readonly key: ThreadNames & { threadId: string },
  ) {}

  /** Sends a message, and gives the whole answer. Throws a `RunError` unless the run succeeds. */
  async ask(text: string, options?: SendOptions): Promise<string> {
    const result = await (await this.send(text, options)).wait();
    throwIfFailed(result);
    if (result.run?.status === RunStatus.SUCCEEDED) return result.text;
    throw result.run?.status === RunStatus.STOPPED
      ? new RunError("The run was stopped.", "STOPPED", result)
      : new RunError("The run waits for an answer.", "WAITING", result);
  }

  /** Sends a message now, and resolves once it is stored. */
  send(text: string, { input, ifBusy = "reject", ...options }: SendOptions = {}) {
    const given = input && { extraJson: JSON.stringify(input) };
    return this.start({ text, input: given, ifBusy: IF_BUSY[ifBusy] }, options);
  }

  /** Says yes, or no, to all that the thread has asked. `runId` is the run that asked. */
  approve(approve = true, { runId, ...options }: AgainOptions & { runId?: string } = {}) {
    return this.start({ approve, input: runId ? { parentRunId: runId } : undefined }, options);
  }

  /** Has the latest user message answered again, on a new branch. It stops a live run. */
  async regenerate(options: AgainOptions = {}): Promise<RunStream> {
    let pageToken = "";
    do {
      const request = { ...this.key, pageSize: 1, currentBranchOnly: true, pageToken };
      const page = await this.calls.history.listMessages(request, options);
      const said = page.messages.findLast(({ message }) => message?.role === "user")?.message;
      if (said) return this.sendAgain(await this.message(said.id, options), options);
      pageToken = page.nextPageToken;
    } while (pageToken);
    throw new ConnectError("The thread has no user message.", Code.NotFound);
  }

  /** Changes a user message's text, and has it answered on a new branch. Attachments stay. */
  async edit(messageId: string, text: string, options: AgainOptions = {}): Promise<RunStream> {
    const message = await this.message(messageId, options);
    const old = message.body.case === "contentParts" ? message.body.value.parts : [];
    const parts = [{ type: "text", text }, ...old.filter((part) => part.type !== "text")];
    message.body =
      parts.length > 1
        ? { case: "contentParts", value: create(ContentPartsSchema, { parts }) }
        : { case: "content", value: text };
    return this.sendAgain(message, options);
  }

  /** Waits for the ending of a run or a queued message, by default the run at the head. */
  wait(runId = "", { signal }: { signal?: AbortSignal } = {}): Promise<GetRunResponse> {
    return this.calls.runs.getRun({ ...this.key, runId, wait: true }, { signal });
  }

  private async message(messageId: string, { signal }: AgainOptions): Promise<Message> {
    const found = await this.calls.history.getMessage({ ...this.key, messageId }, { signal });
    return found.message?.message as Message;
  }

  private sendAgain(message: Message, options: AgainOptions): Promise<RunStream> {
    return this.start({ input: { messages: [message] }, ifBusy: IfBusy.INTERRUPT }, options);
  }

  private async start(request: RunInit, options: AgainOptions): Promise<RunStream> {
    const { requestId = newId(), onRestart, signal } = options;
    const rest = this.calls.run({ ...this.key, ...request, requestId }, { signal });
    const first: RunResponse = (await rest.next()).value;
    // A message that is sent again joins the run that it had.
    const opening = first.events[0]?.kind;
    const runId =
      first.itemId || (opening?.case === "runStarted" ? opening.value.runId : requestId);
    return new RunStream(runId, first, rest, (id) => this.wait(id, { signal }), onRestart);
  }
}
