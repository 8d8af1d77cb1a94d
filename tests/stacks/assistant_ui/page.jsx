// The example's thread with tools and a model context, on our runtime or, with ?stock, on
// assistant-ui's own AG-UI runtime. Tests reach it through `window`.
import { HttpAgent } from "@ag-ui/client";
import { AssistantRuntimeProvider, ExportedMessageRepository } from "@assistant-ui/react";
import {
  fromAgUiMessages,
  useAgUiInterrupts,
  useAgUiRuntime,
  useAgUiSetState,
  useAgUiState,
  useAgUiSubmitInterruptResponses,
} from "@assistant-ui/react-ag-ui";
import { useThreadkeep, useThreadkeepRuntime } from "@threadkeep/client/assistant-ui";
import { useEffect } from "react";
import { createRoot } from "react-dom/client";
import { Thread } from "../../../examples/assistant-ui/src/Thread";

const query = new URLSearchParams(location.search);
const parameters = { type: "object", properties: { n: { type: "number" } } };
const context = {
  system: "Be brief.",
  callSettings: { temperature: 0.5 },
  config: { modelName: "small" },
  tools: {
    double: {
      description: "Doubles a number",
      parameters,
      execute: ({ n }) => {
        window.executed.push(n);
        if (n < 0) throw new Error("Too small");
        return { doubled: n * 2 };
      },
    },
    pick: { type: "human", description: "Asks the user", parameters },
  },
};
const shared = {
  getRunContext: () => [{ description: "page", value: "checkout" }],
  onError: (error) => window.errors.push(error.message),
};
Object.assign(window, { executed: [], errors: [] });

const agent = new HttpAgent({ url: location.origin, threadId: "t" });
// What an app would write for history of its own, at the least cost: one request for a file.
const history = {
  load: async () => {
    const messages = await (await fetch(query.get("history"))).json();
    return ExportedMessageRepository.fromArray(fromAgUiMessages(messages));
  },
  append: async () => {},
};
const stock = {
  useRuntime: () =>
    useAgUiRuntime({ ...shared, agent, adapters: query.has("history") ? { history } : {} }),
  useExtras: () => ({
    interrupts: useAgUiInterrupts(),
    respond: useAgUiSubmitInterruptResponses(),
    state: useAgUiState(),
    setState: useAgUiSetState(),
  }),
};
const ours = {
  useRuntime: () =>
    useThreadkeepRuntime({
      ...shared,
      url: location.origin,
      threadId: query.get("thread") ?? undefined,
      timeoutMs: Number(query.get("timeout") ?? 30_000),
    }),
  useExtras: useThreadkeep,
};
const { useRuntime, useExtras } = query.has("stock") ? stock : ours;

function Extras() {
  window.extras = useExtras();
}

function App() {
  const runtime = useRuntime();
  useEffect(() => {
    window.runtime = runtime;
    return runtime.registerModelContextProvider({ getModelContext: () => context });
  }, [runtime]);
  return (
    <AssistantRuntimeProvider runtime={runtime}>
      <Extras />
      <Thread />
    </AssistantRuntimeProvider>
  );
}

createRoot(document.getElementById("root")).render(<App />);
