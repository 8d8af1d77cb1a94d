// The store behind CopilotKit's useThreads, set up as that hook sets it up. It lists, renames,
// archives and deletes, and prints what a fresh store then lists.
import { CopilotKitCore, ɵcreateThreadStore } from "@copilotkit/core";

const [runtimeUrl, authorization] = process.argv.slice(2);
globalThis.window = globalThis; // It connects only in what it takes for a browser.

async function until(condition) {
  while (!condition()) await new Promise((resolve) => setTimeout(resolve, 5));
}

const core = new CopilotKitCore({ runtimeUrl, headers: { Authorization: authorization } });
core.connect();
await until(() => core.getAgent("shop"));
console.log(JSON.stringify(core.threadEndpoints));

async function listed(options) {
  const store = ɵcreateThreadStore({ fetch: core.ɵruntimeFetch });
  store.start();
  store.setContext({ runtimeUrl, agentId: "shop", ...options });
  await until(() => !store.getState().isLoading);
  while (store.getState().nextCursor) {
    store.fetchNextPage();
    await until(() => !store.getState().isFetchingNextPage);
  }
  const { threads, error } = store.getState();
  if (error) throw error;
  console.log(JSON.stringify(threads.map(({ id, name, archived }) => [id, name, archived])));
  return store;
}

const store = await listed({ limit: 2 });
await store.renameThread("a/archive", "Renamed");
await store.archiveThread("b?");
await store.deleteThread("c é");
await listed();
await listed({ includeArchived: true });
await store.unarchiveThread("b?");
await listed();
await store.renameThread("bob's", "Mine").catch(({ message }) => console.log(`"${message}"`));
process.exit();
