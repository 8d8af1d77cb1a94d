/** From assistant-ui's terms to a run's input, as its own AG-UI runtime would send it. */
import type { Context, Message } from "@ag-ui/core";
import type { AddToolResultOptions, AppendMessage, ModelContext } from "@assistant-ui/react";
import { toAgUiMessages } from "@assistant-ui/react-ag-ui";
import { type Tool, toToolsJSONSchema } from "assistant-stream";
import type { RunConfig } from "./types.js";

export function userMessage(message: AppendMessage, id: string): Message {
  return toAgUiMessages([{ ...message, id }])[0] as Message;
}

export function toolMessage(result: AddToolResultOptions): Message {
  const made = toAgUiMessages([{ role: "assistant", content: [{ ...result, type: "tool-call" }] }]);
  return made.at(-1) as Message;
}

/** All of the input that comes from the page, and not from the conversation. */
export function settingsOf(model: ModelContext, runConfig: RunConfig, more: readonly Context[]) {
  const { system, tools = {}, callSettings, config } = model;
  return {
    tools: Object.entries(toToolsJSONSchema(tools as Record<string, Tool>)).map(
      ([name, { description = "", parameters }]) => ({ name, description, parameters }),
    ),
    context: system ? [{ description: "system", value: system }, ...more] : more,
    forwardedProps: { ...callSettings, ...config, runConfig: runConfig?.custom },
  };
}

export type Settings = ReturnType<typeof settingsOf>;
