import {
  type ChatRequestOptions,
  type ChatTransport,
  parsePartialJson,
  type UIMessage,
  type UIMessageChunk,
} from "ai";
import { createThreadkeep, type Options, type Threadkeep } from "../client.js";
import { reasonOf } from "../errors.js";
import { Behind, IfBusy } from "../gen/threadkeep/v1/run_service_pb.js";
import { RunStatus } from "../gen/threadkeep/v1/threads_pb.js";
import { DEFAULT_TIMEOUT_MS } from "../retries.js";
import { answerIn, chunksOf } from "./chunks.js";
import { readHistory } from "./history.js";
import { type Memory, memoryOf } from "./memory.js";
import { QUESTION_TOOL, readAll, readAnswer } from "./reading.js";
import { goingOn, saying } from "./request.js";
import { type Fields, isTool, type Shown } from "./stored.js";
import { Teller } from "./teller.js";
import { Transcript } from "./transcript.js";

type Given<Value, Arguments extends unknown[] = []> =
  Value | ((...given: Arguments) => Value | PromiseLike<Value>);
type Sending<Message extends UIMessage> = Parameters<ChatTransport<Message>["sendMessages"]>[0];
type Resuming = Parameters<ChatTransport<UIMessage>["reconnectToStream"]>[0];
type CallOptions = Pick<ChatRequestOptions, "headers"> & { abortSignal?: AbortSignal };

export interface TransportOptions extends Options {
  app?: string;
  /** For a caller that may name the user. With a JWT, leave it out. */
  userId?: string;
  /** Sent to Threadkeep, which passes on those that `--forward-header` names. */
  headers?: Given<Record<string, string> | Headers>;
  /** More fields for the route's request, or an AG-UI agent's `forwardedProps`. */
  body?: Given<object, [request: { chatId: string; metadata: unknown }]>;
  credentials?: RequestCredentials;
  /** Tells an AG-UI agent of the tools that the page runs. A route declares its own. */
  tools?: { name: string; description: string; parameters?: object }[];
  /** With "url", files over 256 KiB load as signed URLs in place of `data:` URLs. */
  attachments?: "inline" | "url";
}

export class ThreadkeepTransport<Message extends UIMessage = UIMessage>
  implements ChatTransport<Message>
{
  readonly resumeStreamIsReplay = true;
  private client?: Threadkeep;

  constructor(private readonly options: TransportOptions) {
    if (typeof options?.url !== "string") {
      throw new TypeError("ThreadkeepTransport needs the url of Threadkeep's HTTP port.");
    }
  }

  /** The chat's messages, with as much of a live answer as there is. A new chat has none. */
  async loadMessages(chatId: string, options: CallOptions = {}): Promise<Message[]> {
    const thread = await this.read(chatId, options);
    const messages = readAll(thread);
    const last = messages.at(-1);
    const shown = last?.role === "assistant" ? JSON.stringify(last) : "";
    Object.assign(this.memory(chatId), { newest: thread.turn.said?.id, shown });
    for (const part of messages.flatMap(({ parts }) => parts)) {
      if (part.state !== "input-streaming" || !part.rawInput) continue;
      const isText = part.inputEncoding === "text";
      part.input = isText ? part.rawInput : (await parsePartialJson(part.rawInput)).value;
    }
    return messages as unknown as Message[];
  }

  /** Stops the live answer for every tab, and keeps what it has said. Does nothing if none is. */
  async stop(chatId: string, options: CallOptions = {}): Promise<void> {
    await this.memory(chatId).sending;
    const call = { headers: await this.headers(options), signal: options.abortSignal };
    await this.keep.runs.cancelRun(this.key(chatId), call).catch((error) => {
      if (!["NO_LIVE_RUN", "THREAD_NOT_FOUND"].includes(reasonOf(error))) throw error;
    });
  }

  async sendMessages(sending: Sending<Message>): Promise<ReadableStream<UIMessageChunk>> {
    const [memory, over] = [this.memory(sending.chatId), new AbortController()];
    const started = this.start(sending, memory, over.signal);
    const settled = started.catch(() => {});
    memory.sending = settled;
    // A page that is left at once must not lose the message that it sent.
    const detach = () => void settled.then(() => over.abort());
    async function* chunks() {
      yield* await started;
    }
    return streamOf(chunks(), memory, detach, sending.abortSignal);
  }

  async reconnectToStream(resuming: Resuming): Promise<ReadableStream<UIMessageChunk> | null> {
    const { chatId, abortSignal } = resuming;
    const [memory, over] = [this.memory(chatId), new AbortController()];
    await memory.sending;
    const headers = await this.headers(resuming);
    const head = await this.keep.runs
      .getRun(this.key(chatId), { headers, signal: abortSignal })
      .catch((error) => {
        if (!["RUN_NOT_FOUND", "THREAD_NOT_FOUND"].includes(reasonOf(error))) throw error;
      });
    if (!head) return null;
    if (head.run?.status !== RunStatus.LIVE) {
      // The run may have ended between the loading and now.
      if (memory.shown === undefined) return null;
      const thread = await this.read(chatId, resuming, 1);
      const isSame = (JSON.stringify(answerIn(thread)) ?? "") === memory.shown;
      if (isSame || thread.turn.said?.id !== memory.newest) return null;
    }
    const { attachments = "inline" } = this.options;
    const view = { limit: 1, follow: true, lifecycle: false, metadata: false, attachments };
    const call = { headers, signal: over.signal };
    const responses = this.keep.snapshot({ ...this.key(chatId), ...view }, call);
    const chunks = chunksOf(responses, new Transcript(), new Teller());
    return streamOf(chunks, memory, () => over.abort(), abortSignal);
  }

  /** Resolves once the server has stored the request. */
  private async start(sending: Sending<Message>, memory: Memory, signal: AbortSignal) {
    const { chatId, trigger, messageId, metadata } = sending;
    const messages = sending.messages as Shown[];
    const last = messages.at(-1);
    if (!last) throw new Error("The chat has no message to send.");
    const named = messages.find(({ id }) => id === messageId);
    if (trigger === "submit-message" && named?.role === "assistant" && named !== last) {
      throw new Error(`The answer ${messageId} cannot go on, as a newer message follows it.`);
    }
    const headers = await this.headers(sending);
    const read = (limit?: number) => this.read(chatId, { headers }, limit);
    const goesOn = last.role === "assistant";
    const transcript = goesOn ? await read(1) : new Transcript();
    const { request, branches, dropped } = goesOn
      ? { request: goingOn(messages, transcript), branches: false, dropped: undefined }
      : await saying(messages, memory.newest, read);
    const held = readAnswer(transcript.turn.answer, transcript.open, []) ?? { parts: [] };
    const settling = goesOn ? settlingQuestions(last) : [];
    const answered = goesOn ? last.parts.filter(isAnswered) : [];

    const { body, tools, attachments = "inline" } = this.options;
    const { command, ...input } = request;
    // Among `forwardedProps`, these two would choose another thread than the one that is loaded.
    const { userId, appName, ...props }: Fields = {
      ...(typeof body === "function" ? await body({ chatId, metadata }) : body),
      ...sending.body,
    };
    const approvals = answered.map(({ approval }) => approval);
    const aiSdk = { trigger, messageId, userId, appName, approvals };
    const forwardedProps = { ...props, ...(command && { command }), aiSdk };
    if (dropped) {
      await this.keep.history.rollback({ ...this.key(chatId), messageId: dropped }, { headers });
    }
    const responses = this.keep.run(
      {
        ...this.key(chatId),
        input: { extraJson: JSON.stringify({ ...input, tools, forwardedProps }) },
        // The chat has let go of any answer that is still live.
        ifBusy: goesOn ? IfBusy.REJECT : IfBusy.INTERRUPT,
        behind: branches ? Behind.BRANCH : Behind.APPEND,
        attachments,
      },
      { headers, signal },
    );
    const first = await responses.next();
    memory.newest = messages.findLast(({ role }) => role === "user")?.id;
    async function* all() {
      if (!first.done) yield first.value;
      yield* responses;
    }
    async function* chunks() {
      yield settling;
      yield* chunksOf(all(), transcript, new Teller(goesOn ? held : undefined));
    }
    return chunks();
  }

  private async read(chatId: string, options: CallOptions, limit?: number): Promise<Transcript> {
    const { url, token, app, userId, attachments = "inline", timeoutMs } = this.options;
    const headers = await this.headers(options);
    headers.set("Content-Type", "application/json");
    const current = typeof token === "function" ? await token() : token;
    if (current) headers.set("Authorization", `Bearer ${current}`);
    const body = JSON.stringify({ threadId: chatId, forwardedProps: { appName: app, userId } });
    const query = `follow=false&lifecycle=false&metadata=false&attachments=${attachments}`;
    const address = `${url.replace(/\/$/, "")}/history?${query}${limit ? `&limit=${limit}` : ""}`;
    const init = { method: "POST", headers, body, signal: options.abortSignal };
    return readHistory(this.fetch, address, init, timeoutMs ?? DEFAULT_TIMEOUT_MS);
  }

  private async headers(call: CallOptions): Promise<Headers> {
    const given = this.options.headers;
    const headers = new Headers(typeof given === "function" ? await given() : given);
    for (const [name, value] of new Headers(call.headers)) headers.set(name, value);
    return headers;
  }

  private readonly fetch: typeof fetch = (input, init) => {
    const { fetch = globalThis.fetch, credentials } = this.options;
    return fetch(input, credentials ? { ...init, credentials } : init);
  };

  private get keep(): Threadkeep {
    this.client ??= createThreadkeep({ ...this.options, fetch: this.fetch });
    return this.client;
  }

  private key(threadId: string) {
    return { threadId, app: this.options.app, userId: this.options.userId };
  }

  private memory(chatId: string): Memory {
    const { url, app, userId } = this.options;
    return memoryOf(url, app, userId, chatId);
  }
}

function isAnswered(part: Fields): boolean {
  return isTool(part) && part.state === "approval-responded";
}

/** No result comes for a question about no call, and `sendAutomaticallyWhen` would never rest. */
function settlingQuestions({ parts }: Shown): Fields[] {
  const step = parts.slice(parts.findLastIndex(({ type }) => type === "step-start") + 1);
  const questions = step.filter(({ toolName }) => toolName === QUESTION_TOOL);
  const results = questions.filter(isAnswered).map(({ toolCallId, approval }) => ({
    toolCallId,
    ...(approval.approved
      ? { type: "tool-output-available", output: { approved: true } }
      : { type: "tool-output-denied" }),
  }));
  return questions.length ? [...results, { type: "start-step" }] : [];
}

function streamOf(
  batches: AsyncGenerator<Fields[]>,
  memory: Memory,
  detach: () => void,
  signal?: AbortSignal,
): ReadableStream<UIMessageChunk> {
  memory.shown = "";
  signal?.addEventListener("abort", detach);
  if (signal?.aborted) detach();
  return new ReadableStream({
    async pull(controller) {
      let next = await batches.next();
      while (!next.done && !next.value.length) next = await batches.next();
      if (next.done) {
        memory.shown = undefined;
        controller.close();
      } else for (const chunk of next.value) controller.enqueue(chunk as UIMessageChunk);
    },
    cancel: detach,
  });
}
