import { ThreadkeepTransport } from "@threadkeep/client/ai-sdk";
import { generateId } from "ai";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { Chat } from "./Chat.tsx";

// The address names the chat, so that a reload or a second tab opens the same one.
location.hash ||= generateId();
const id = location.hash.slice(1);

const url = import.meta.env.VITE_THREADKEEP_URL ?? "http://127.0.0.1:8080";
const transport = new ThreadkeepTransport({ url });
const root = createRoot(document.getElementById("app") as HTMLElement);

transport.loadMessages(id).then(
  (messages) =>
    root.render(
      <StrictMode>
        <Chat id={id} transport={transport} messages={messages} onStop={() => transport.stop(id)} />
      </StrictMode>,
    ),
  (error) => root.render(<p role="alert">{`Cannot load the chat from ${url}: ${error}`}</p>),
);
