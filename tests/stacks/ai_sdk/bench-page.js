// The example's chat, with the transport that the benchmark asks for.
import { ThreadkeepTransport } from "@threadkeep/client/ai-sdk";
import { DefaultChatTransport } from "ai";
import { createElement } from "react";
import { createRoot } from "react-dom/client";
import { Chat } from "../../../examples/ai-sdk/src/Chat.tsx";

function shown(text) {
  return new Promise((resolve) => {
    const look = () => {
      const last = [...document.querySelectorAll("article")].at(-1);
      if (last?.textContent.includes(text)) setTimeout(resolve);
      else requestAnimationFrame(look);
    };
    requestAnimationFrame(look);
  });
}

/** Loads and draws a chat, and gives the milliseconds until `text` has been drawn. */
window.openChat = async ({ id, url, api, text }) => {
  const began = performance.now();
  const transport = url ? new ThreadkeepTransport({ url }) : new DefaultChatTransport({ api });
  const messages = await (url ? transport.loadMessages(id) : (await fetch(`${api}/${id}`)).json());
  createRoot(document.getElementById("app")).render(
    createElement(Chat, { id, transport, messages }),
  );
  if (text) await shown(text);
  return performance.now() - began;
};

/** Sends what has been typed, and gives the milliseconds until `text` has been drawn. */
window.send = async (text) => {
  const began = performance.now();
  document.querySelector("form").requestSubmit();
  await shown(text);
  return performance.now() - began;
};
