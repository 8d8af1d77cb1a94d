import { AssistantRuntimeProvider } from "@assistant-ui/react";
import { useThreadkeepRuntime } from "@threadkeep/client/assistant-ui";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { Thread } from "./Thread";
import { Threads } from "./Threads";
import "./style.css";

function App() {
  // The only line that knows of Threadkeep. All else is plain assistant-ui.
  const runtime = useThreadkeepRuntime({ url: location.origin });
  return (
    <AssistantRuntimeProvider runtime={runtime}>
      <Threads />
      <Thread />
    </AssistantRuntimeProvider>
  );
}

createRoot(document.getElementById("root") as HTMLElement).render(
  <StrictMode>
    <App />
  </StrictMode>,
);
