import { fromBinary, type MessageInitShape } from "@bufbuild/protobuf";
import { type Client, Code, ConnectError, createClient } from "@connectrpc/connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import { mayPass } from "./errors.js";
import { type RunAgentInput, RunAgentInputSchema } from "./gen/threadkeep/v1/messages_pb.js";
import {
  type RecordEnded,
  type RecordRunRequestSchema,
  type RecordStartSchema,
  RunService,
} from "./gen/threadkeep/v1/run_service_pb.js";
import { RunStatus } from "./gen/threadkeep/v1/threads_pb.js";
import { newId } from "./ids.js";
import { DEFAULT_TIMEOUT_MS, Retries } from "./retries.js";

type Request = MessageInitShape<typeof RecordRunRequestSchema>;
type Start = MessageInitShape<typeof RecordStartSchema>;

// The server's `--reattach-timeout`, by default.
const REATTACH_MS = 60_000;

export interface RecorderOptions {
  /** The address of the gRPC port, such as `http://127.0.0.1:50051`. */
  grpcUrl: string;
  /** A service key, or a function that gives the current one. */
  token?: string | (() => string | Promise<string>);
  /** How long a run has to start. 30 s by default. */
  timeoutMs?: number;
}

/** A run whose answer you write. Writing never waits, and throws once the run is over. */
export interface Recording {
  runId: string;
  /** What an agent would have been sent. Its `messages` are the conversation. */
  input: RunAgentInput;
  /** Aborts when the run is stopped. Pass it to your model's client. */
  signal: AbortSignal;
  /** Adds text to the answer. */
  write(text: string): void;
  /** Adds any AG-UI event. */
  emit(event: { type: string }): void;
}

/** For Node.js: gives a function that stores a message, and the answer that you write to it. */
export function createRecorder(options: RecorderOptions) {
  const sessionManager = new Http2SessionManager(options.grpcUrl, { pingIntervalMs: 20_000 });
  const transport = createGrpcTransport({ baseUrl: options.grpcUrl, sessionManager });
  const runs = createClient(RunService, transport);

  /** Resolves once the ending is stored. What `answer` throws fails the run, and is thrown on. */
  return async function record(start: Start, answer: (run: Recording) => Promise<void> | void) {
    const ids = { requestId: start.requestId || newId(), recorderId: newId() };
    const session = new Session(runs, options, { ...start, ...ids } as Start);
    const over = session.talk();
    const run = await Promise.race([session.started.promise, over.then(() => undefined)]);
    try {
      if (run) await answer(run);
    } catch (error) {
      if (!run?.signal.aborted) {
        // Viewers get this message, and an error may quote anything.
        session.add({ end: { error: "The backend failed." } });
        await over;
        throw error;
      }
    }
    session.add({ end: { stopped: run?.signal.aborted } });
    const ended = await over;
    if (ended.status !== RunStatus.FAILED) return ended;
    throw new Error(`The run failed: ${ended.errorCode} ${ended.errorMessage}`);
  };
}

/** Keeps all that is written, to send it again when the connection breaks. */
class Session {
  readonly started = Promise.withResolvers<Recording>();
  private readonly written: Request[] = [];
  private readonly stop = new AbortController();
  private grown = Promise.withResolvers<void>();
  private ticket = "";
  private retries: Retries;

  constructor(
    private readonly runs: Client<typeof RunService>,
    private readonly options: RecorderOptions,
    private readonly start: Start,
  ) {
    this.retries = new Retries(options.timeoutMs ?? DEFAULT_TIMEOUT_MS);
  }

  add(request: Request): void {
    this.written.push(request);
    this.wake();
  }

  async talk(): Promise<RecordEnded> {
    try {
      for (;;) {
        try {
          return await this.connect();
        } catch (error) {
          // A server cancels the calls that reach it as it stops.
          const isCancelled = ConnectError.from(error).code === Code.Canceled;
          if (!(this.ticket || isCancelled || mayPass(error))) throw error;
          await this.retries.pauseAfter(error);
        }
      }
    } finally {
      this.stop.abort();
    }
  }

  private async connect(): Promise<RecordEnded> {
    const connection = new AbortController();
    const { signal } = connection;
    const fragments: BlobPart[] = [];
    try {
      const headers = await this.credential();
      for await (const response of this.runs.recordRun(this.requests(signal), {
        headers,
        signal,
      })) {
        const { fragment, started, stop, ended } = response;
        if (ended) return ended;
        if (fragment) fragments.push(fragment.data.slice());
        if (started) {
          const data = new Uint8Array(await new Blob(fragments).arrayBuffer());
          const input = started.input ?? fromBinary(RunAgentInputSchema, data);
          this.ticket = started.ticket;
          this.retries = new Retries(Math.max(this.options.timeoutMs ?? 0, REATTACH_MS));
          this.started.resolve(this.recording(started.runId, input));
        }
        if (this.ticket) this.retries.progress();
        if (stop) this.stop.abort();
      }
      throw new Error("The call ended before the run did.");
    } finally {
      connection.abort();
      this.wake();
    }
  }

  private async credential(): Promise<Record<string, string>> {
    if (this.ticket) return { "threadkeep-ticket": this.ticket };
    const { token } = this.options;
    const current = typeof token === "function" ? await token() : token;
    return current ? { authorization: `Bearer ${current}` } : {};
  }

  private async *requests(signal: AbortSignal): AsyncGenerator<Request> {
    let count = this.written.length;
    yield* this.ticket ? [...this.written, { caughtUp: true }] : [{ start: this.start }];
    while (!signal.aborted) {
      if (count < this.written.length) yield this.written[count++];
      else await this.grown.promise;
    }
  }

  private recording(runId: string, input: RunAgentInput): Recording {
    const { signal } = this.stop;
    const add = (request: Request) => {
      signal.throwIfAborted();
      this.add(request);
    };
    const sse = (event: object) => new TextEncoder().encode(`data: ${JSON.stringify(event)}\n\n`);
    return {
      runId,
      input,
      signal,
      write: (text) => add({ text }),
      emit: (event) => add({ sse: sse(event) }),
    };
  }

  private wake(): void {
    this.grown.resolve();
    this.grown = Promise.withResolvers();
  }
}
