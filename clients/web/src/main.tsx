import { QueryClientProvider } from "@tanstack/react-query";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { identify } from "./state/identity";
import { queries } from "./state/queries";
import { Gate } from "./ui/Gate";
import "./styles/base.css";
import "./styles/layout.css";
import "./styles/transcript.css";
import "./styles/markdown.css";
import "./styles/input.css";
import "./styles/files.css";

identify();
createRoot(document.getElementById("root") as HTMLElement).render(
  <StrictMode>
    <QueryClientProvider client={queries}>
      <Gate />
    </QueryClientProvider>
  </StrictMode>,
);
