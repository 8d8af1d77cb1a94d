/** The React side: which thread is open, and the store that assistant-ui is given. */
import {
  type AssistantRuntime,
  type ExternalStoreAdapter,
  type ExternalStoreThreadListAdapter,
  type FeedbackAdapter,
  useAuiState,
  useExternalStoreRuntime,
  useExternalStoreSharedOptions,
  useRuntimeAdapters,
} from "@assistant-ui/react";
import { useEffect, useMemo, useRef, useState, useSyncExternalStore } from "react";
import { createThreadkeep, newId } from "../index.js";
import { anyFile } from "./attachments.js";
import { handlersOf, ignoreShown } from "./handlers.js";
import { settingsOf } from "./input.js";
import { Session } from "./session.js";
import { recall, remember } from "./tab.js";
import { followThreads, NOT_LISTED } from "./threads.js";
import type { ThreadkeepExtras, ThreadkeepRuntimeOptions } from "./types.js";

/** An assistant-ui runtime whose threads are kept by a Threadkeep server. */
export function useThreadkeepRuntime(options: ThreadkeepRuntimeOptions): AssistantRuntime {
  const { url, app, userId, timeoutMs, showThinking = true, adapters } = options;
  // Callbacks are read from here, so that writing one inline does not connect anew.
  const latest = useRef({ options } as { options: typeof options; runtime: AssistantRuntime });
  const fixedToken = typeof options.token === "string" ? options.token : undefined;
  const keep = useMemo(() => {
    const token = () => {
      const given = latest.current.options.token;
      return typeof given === "function" ? given() : (fixedToken ?? "");
    };
    const send: typeof fetch = (...call) => (latest.current.options.fetch ?? fetch)(...call);
    return createThreadkeep({ url, token, timeoutMs, fetch: send });
  }, [url, fixedToken, timeoutMs]);

  const tabKey = `thread:${JSON.stringify([url, app, userId])}`;
  const [chosenId, choose] = useState(() => recall(tabKey) ?? newId());
  const threadId = options.threadId ?? chosenId;
  useEffect(() => remember(tabKey, threadId), [tabKey, threadId]);

  const session = useMemo(
    () =>
      new Session(
        keep,
        { app, userId, threadId },
        {
          showThinking,
          onError: (error) => latest.current.options.onError?.(error),
          settings: (runConfig) => {
            const { runtime, options } = latest.current;
            const more = options.getRunContext?.({ runConfig }) ?? [];
            return settingsOf(runtime.thread.getModelContext(), runConfig, more);
          },
        },
      ),
    [keep, app, userId, threadId, showThinking],
  );
  useEffect(() => session.follow(), [session]);
  const shown = useSyncExternalStore(session.subscribe, session.getShown, session.getShown);

  const [listed, setListed] = useState(NOT_LISTED);
  useEffect(() => {
    setListed(NOT_LISTED);
    const onRefusal = (error: unknown) => latest.current.options.onError?.(error);
    return followThreads(keep, { app, userId }, setListed, onRefusal);
  }, [keep, app, userId]);

  const threadList = useMemo((): ExternalStoreThreadListAdapter => {
    const open = (id: string) => {
      choose(id);
      latest.current.options.onThreadIdChange?.(id);
    };
    const update = (id: string, change: object) =>
      session.command(() => keep.history.updateThread({ app, userId, threadId: id, ...change }));
    const leave = (id: string) => void (id === threadId && open(newId()));
    return {
      ...listed,
      threadId,
      onSwitchToThread: open,
      onSwitchToNewThread: () => open(newId()),
      onRename: (id, title) => update(id, { title, create: true }),
      onUpdateCustom: (id, custom = {}) =>
        update(id, { metadataJson: JSON.stringify(custom), create: true }),
      onArchive: (id) => update(id, { archived: true }).then(() => leave(id)),
      onUnarchive: (id) => update(id, { archived: false }),
      onDelete: (id) =>
        session
          .command(() => keep.history.deleteThread({ app, userId, threadId: id }))
          .then(() => leave(id)),
    };
  }, [keep, session, app, userId, threadId, listed]);

  // Text whose sending failed after the user had left its thread, and with that its composer.
  const [unsent] = useState(() => new Map<string, string>());
  const handlers = useMemo(
    () =>
      handlersOf(session, ({ content }) => {
        if (latest.current.runtime.threads.getState().mainThreadId === threadId) return;
        const texts = content.map((part) => (part.type === "text" ? part.text : ""));
        unsent.set(threadId, [unsent.get(threadId), ...texts].filter(Boolean).join("\n\n"));
      }),
    [session, threadId, unsent],
  );

  const inherited = useRuntimeAdapters()?.attachments;
  const shared = useExternalStoreSharedOptions(options);
  const store = useMemo((): ExternalStoreAdapter => {
    const feedback: FeedbackAdapter = {
      submit: (vote) => {
        const rating = vote.type === "positive" ? 1 : -1;
        session.vote(vote.message.id, rating, vote.comment).catch(ignoreShown);
        adapters?.feedback?.submit(vote);
      },
    };
    const attachments = adapters?.attachments ?? inherited ?? anyFile;
    return {
      ...shared,
      ...shown,
      ...handlers,
      state: shown.extras.state as ExternalStoreAdapter["state"],
      adapters: { ...adapters, attachments, feedback, threadList },
    };
  }, [shared, shown, handlers, session, adapters, inherited, threadList]);

  const runtime = useExternalStoreRuntime(store);
  useEffect(() => {
    latest.current = { options, runtime };
  });
  useEffect(() => {
    const text = unsent.get(threadId);
    if (text) runtime.thread.composer.setText(text);
    unsent.delete(threadId);
  }, [runtime, threadId, unsent]);
  return runtime;
}

/** The open thread's interrupts, state and connection, below an `AssistantRuntimeProvider`. */
export function useThreadkeep<State = unknown>(): ThreadkeepExtras<State> {
  const extras = useAuiState(({ thread }) => thread.extras) as ThreadkeepExtras<State> | undefined;
  if (!extras?.respond) throw new Error("useThreadkeep needs the runtime of useThreadkeepRuntime.");
  return extras;
}
