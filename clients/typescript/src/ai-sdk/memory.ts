/** What this page has seen of each chat. Apps make a new transport in every render. */
export interface Memory {
  /** The id of the thread's newest user message. */
  newest?: string;
  /** The last answer as JSON, if the thread may since have got more of it than the chat has. */
  shown?: string;
  /** Settles once the server has taken or refused the last request. */
  sending?: Promise<unknown>;
}

const MOST_CHATS = 200;
const chats = new Map<string, Memory>();

export function memoryOf(...names: (string | undefined)[]): Memory {
  const key = JSON.stringify(names);
  const memory = chats.get(key) ?? {};
  chats.delete(key);
  chats.set(key, memory);
  if (chats.size > MOST_CHATS) chats.delete(chats.keys().next().value as string);
  return memory;
}
