import { fromBinary, type MessageInitShape } from "@bufbuild/protobuf";
import {
  type CallOptions,
  createClient,
  type Interceptor,
  type Transport,
} from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-web";
import { mayPass } from "./errors.js";
import { AdminService } from "./gen/threadkeep/v1/admin_service_pb.js";
import { type Event, EventSchema, type Fragment } from "./gen/threadkeep/v1/events_pb.js";
import { FileService } from "./gen/threadkeep/v1/file_service_pb.js";
import {
  HistoryService,
  type SnapshotRequestSchema,
  type WatchThreadRequestSchema,
  type WatchThreadsRequestSchema,
} from "./gen/threadkeep/v1/history_service_pb.js";
import { QueueService } from "./gen/threadkeep/v1/queue_service_pb.js";
import { type RunRequestSchema, RunService } from "./gen/threadkeep/v1/run_service_pb.js";
import { newId } from "./ids.js";
import { DEFAULT_TIMEOUT_MS, Retries } from "./retries.js";
import { ThreadHandle, type ThreadNames } from "./thread.js";

export interface Options {
  /** The address of the HTTP port, with any base path. */
  url: string;
  /** A service key or JWT, or a function that gives the current one. */
  token?: string | (() => string | Promise<string>);
  /** How long a call has in all, and a dropped stream to come back. 30 s by default. */
  timeoutMs?: number;
  fetch?: typeof fetch;
}

export interface StreamOptions extends CallOptions {
  /** Hears of each drop and failed attempt. The next response says that the stream is back. */
  onRetry?: (error: unknown) => void;
}

interface StreamResponse {
  $typeName: string;
  events?: Event[];
  cursor?: string;
  fragment?: Fragment;
}

export type Threadkeep = ReturnType<typeof createThreadkeep>;

/** The generated clients, whose unary calls retry, and streams that resume. */
export function createThreadkeep(options: Options) {
  const { url: baseUrl, token, timeoutMs = DEFAULT_TIMEOUT_MS, fetch } = options;
  const authorise: Interceptor = (next) => async (request) => {
    const current = typeof token === "function" ? await token() : token;
    if (current) request.header.set("Authorization", `Bearer ${current}`);
    return next(request);
  };
  const shared = { baseUrl, fetch, useBinaryFormat: true };
  const streams = createConnectTransport({ ...shared, interceptors: [authorise] });
  const interceptors = [retrying(timeoutMs), authorise];
  const calls = createConnectTransport({ ...shared, interceptors, defaultTimeoutMs: timeoutMs });
  const transport: Transport = {
    unary: (method, signal, given, header, input, values) => {
      // To Connect, a timeout of 0 is none.
      const timeout = given ?? (mayWait(method.name, input) ? 0 : undefined);
      return calls.unary(method, signal, timeout, header, input, values);
    },
    stream: streams.stream,
  };
  const runs = createClient(RunService, transport);
  const history = createClient(HistoryService, transport);

  async function* resume<Request extends object, Response extends StreamResponse>(
    open: (request: Request, options?: CallOptions) => AsyncIterable<Response>,
    request: Request,
    { onRetry, ...call }: StreamOptions = {},
  ): AsyncGenerator<Response> {
    const retries = new Retries(timeoutMs, call.signal);
    // Leaving a loop over a stream does not close its connection.
    const over = new AbortController();
    const signal = AbortSignal.any([over.signal, ...(call.signal ? [call.signal] : [])]);
    let { cursor } = request as { cursor?: string };
    try {
      for (;;) {
        const fragments: BlobPart[] = [];
        try {
          for await (const response of open({ ...request, cursor }, { ...call, signal })) {
            retries.progress();
            if (response.fragment) await join(response, response.fragment, fragments);
            cursor = response.cursor ?? cursor;
            yield response;
          }
          return;
        } catch (error) {
          if (!mayPass(error)) throw error;
          onRetry?.(error);
          await retries.pauseAfter(error);
        }
      }
    } finally {
      over.abort();
    }
  }

  const run = (request: MessageInitShape<typeof RunRequestSchema>, call?: StreamOptions) =>
    resume(runs.run, { ...request, requestId: request.requestId || newId() }, call);

  return {
    /** A handle for sending, asking and waiting on one thread. */
    thread: (threadId: string, names: ThreadNames = {}) =>
      new ThreadHandle({ run, runs, history }, { ...names, threadId }),
    runs,
    history,
    queue: createClient(QueueService, transport),
    files: createClient(FileService, transport),
    admin: createClient(AdminService, transport),
    /** Sends a message once iteration begins, and yields the responses of its run. */
    run,
    /** Yields a thread's history, and then the rest of its live run. */
    snapshot: (request: MessageInitShape<typeof SnapshotRequestSchema>, call?: StreamOptions) =>
      resume(history.snapshot, request, call),
    /** Yields a thread's history, and then all that happens to it, without end. */
    watch: (request: MessageInitShape<typeof WatchThreadRequestSchema>, call?: StreamOptions) =>
      resume(history.watchThread, request, call),
    /** Yields a user's newest threads, and then each change. After a drop it is `fresh` again. */
    watchThreads: (
      request: MessageInitShape<typeof WatchThreadsRequestSchema> = {},
      call?: StreamOptions,
    ) => resume(history.watchThreads, request, call),
  };
}

/** Whether a call takes as long as a run does, or as there is data, and so has no deadline. */
function mayWait(method: string, input: object): boolean {
  return ["AddMessages", "EraseUser"].includes(method) || ("wait" in input && input.wait === true);
}

function retrying(timeoutMs: number): Interceptor {
  return (next) => async (request) => {
    if (request.stream) return next(request);
    const { message } = request;
    const needsId = "requestId" in message && !message.requestId;
    const identified = needsId
      ? { ...request, message: { ...message, requestId: newId() } }
      : request;
    const retries = new Retries(timeoutMs, request.signal);
    for (;;) {
      try {
        return await next(identified);
      } catch (error) {
        if (!mayPass(error)) throw error;
        await retries.pauseAfter(error);
      }
    }
  };
}

async function join(response: StreamResponse, fragment: Fragment, earlier: BlobPart[]) {
  response.fragment = undefined;
  earlier.push(fragment.data.slice());
  if (fragment.last) {
    const data = await new Blob(earlier.splice(0)).arrayBuffer();
    response.events?.push(fromBinary(EventSchema, new Uint8Array(data)));
  }
}
