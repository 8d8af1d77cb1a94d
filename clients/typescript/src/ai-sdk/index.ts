/** Threadkeep for `useChat` of Vercel's AI SDK. */
export { ThreadkeepTransport, type TransportOptions } from "./transport.js";
