import { QueryClientProvider } from "@tanstack/react-query";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { openOutbox } from "./state/outbox";
import { queries } from "./state/queries";
import { App } from "./ui/App";
import "./styles/base.css";
import "./styles/layout.css";
import "./styles/transcript.css";
import "./styles/markdown.css";
import "./styles/input.css";
import "./styles/files.css";

openOutbox();
createRoot(document.getElementById("root") as HTMLElement).render(
  <StrictMode>
    <QueryClientProvider client={queries}>
      <App />
    </QueryClientProvider>
  </StrictMode>,
);
