// CopilotKit's own core: sends a message, runs a tool by itself with a follow-up, and asks for
// suggestions three times. Prints their titles.
import { CopilotKitCore } from "@copilotkit/core";

const [runtimeUrl, authorization] = process.argv.slice(2);
globalThis.window = globalThis; // It connects only in what it takes for a browser.

async function until(condition) {
  while (!condition()) await new Promise((resolve) => setTimeout(resolve, 5));
}

const core = new CopilotKitCore({ runtimeUrl, headers: { Authorization: authorization } });
core.connect();
await until(() => core.getAgent("default"));
const agent = core.getAgent("default");
agent.threadId = "t";
agent.addMessage({ id: "U1", role: "user", content: "U1" });
await core.runAgent({ agent });
core.addTool({ name: "pick", description: "", handler: async () => "magenta" });
await core.runTool({ name: "pick", followUp: "generate" });

core.addSuggestionsConfig({ instructions: "Be brief." });
for (let round = 0; round < 3; round++) {
  core.reloadSuggestions("default");
  const found = () => core.getSuggestions("default");
  await until(() => !found().isLoading && found().suggestions.length);
  console.log(found().suggestions[0].title);
}
process.exit();
