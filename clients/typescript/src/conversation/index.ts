/** A thread kept in step with the server, for any UI. It needs no framework. */
export { Conversation, type Listener, type View } from "./conversation.js";
export { explain, isOutage } from "./failures.js";
export type { Entry, Target } from "./history.js";
export { parsed } from "./parsed.js";
export { type Answer, answering, type Question, verdict } from "./questions.js";
export { pause } from "./time.js";
