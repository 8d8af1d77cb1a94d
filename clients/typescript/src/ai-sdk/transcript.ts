/** Builds AG-UI messages from events that the server has checked, one event at a time. */
import { type Question, questionsAt } from "../conversation/questions.js";
import { patched } from "./patch.js";
import { type Fields, isSaid, type Json } from "./stored.js";

export class Transcript {
  messages: Fields[] = [];
  /** The ids of the messages and calls that are being written. */
  readonly open = new Set<string>();
  /** What the last run asked at its ending. */
  questions: Question[] = [];
  private readonly byId = new Map<string, Fields>();
  private readonly calls = new Map<string, Fields>();
  private asked: Json[] = [];

  /** The newest user message, and what follows it. */
  get turn(): { said?: Fields; answer: Fields[] } {
    const at = this.messages.findLastIndex(isSaid);
    const said = this.messages.findLast(({ role }) => role === "user");
    return { said, answer: this.messages.slice(at + 1) };
  }

  apply(event: Fields): void {
    const { messageId: id, toolCallId } = event;
    switch (event.type) {
      case "TEXT_MESSAGE_CONTENT":
      case "REASONING_MESSAGE_CONTENT": {
        const message = this.byId.get(id);
        if (message) message.content = (message.content ?? "") + event.delta;
        break;
      }
      case "TOOL_CALL_ARGS": {
        const call = this.calls.get(toolCallId);
        if (call) call.function.arguments += event.delta;
        break;
      }
      case "TEXT_MESSAGE_START":
      case "REASONING_MESSAGE_START": {
        const role = event.type === "TEXT_MESSAGE_START" ? "assistant" : "reasoning";
        this.add({ id, role: event.role ?? role, content: "" });
        this.open.add(id);
        break;
      }
      case "TOOL_CALL_START":
        if (!this.calls.has(toolCallId)) this.addCall(event);
        this.open.add(`call ${toolCallId}`);
        break;
      case "TEXT_MESSAGE_END":
      case "REASONING_MESSAGE_END":
        this.open.delete(id);
        break;
      case "TOOL_CALL_END":
        this.open.delete(`call ${toolCallId}`);
        break;
      case "TOOL_CALL_RESULT":
        this.add({ id, role: "tool", toolCallId, content: event.content });
        break;
      case "ACTIVITY_SNAPSHOT": {
        const { activityType, content, replace = true } = event;
        const message = this.add({ id, role: "activity", activityType, content });
        if (replace) Object.assign(message, { activityType, content });
        break;
      }
      case "ACTIVITY_DELTA": {
        const message = this.byId.get(id);
        if (message) message.content = patched(message.content, event.patch);
        break;
      }
      case "MESSAGES_SNAPSHOT":
        this.messages = [];
        this.byId.clear();
        this.calls.clear();
        for (const message of event.messages) this.add(message);
        break;
      case "RUN_STARTED":
        [this.questions, this.asked] = [[], []];
        this.open.clear();
        for (const message of event.input?.messages ?? []) this.add(message);
        break;
      case "CUSTOM":
        if (event.name === "on_interrupt") this.asked.push(event);
        break;
      case "RUN_FINISHED":
      case "RUN_ERROR":
        this.questions = questionsAt(event as Json, this.asked);
        this.open.clear();
    }
  }

  /** Gives the message that has its id, which is itself if it is new. */
  private add(message: Fields): Fields {
    const known = this.byId.get(message.id);
    if (known) return known;
    this.messages.push(message);
    this.byId.set(message.id, message);
    for (const call of message.toolCalls ?? []) this.calls.set(call.id, call);
    return message;
  }

  private addCall({ toolCallId: id, toolCallName: name, parentMessageId }: Fields): void {
    const parent = this.byId.get(parentMessageId);
    const isUsable = parentMessageId && (!parent || parent.role === "assistant");
    const holder = this.add({ id: isUsable ? parentMessageId : id, role: "assistant" });
    const call = { id, type: "function", function: { name, arguments: "" } };
    holder.toolCalls = [...(holder.toolCalls ?? []), call];
    this.calls.set(id, call);
  }
}
