// Uses each helper of a thread's handle, and prints what it gave.
import { createThreadkeep, reasonOf } from "@threadkeep/client";

const keep = createThreadkeep({ url: `http://${process.argv[2]}` });
const thread = keep.thread("t", { userId: "ann" });
const printReason = (error) => console.log(reasonOf(error));
const printAnswer = async (run) => console.log((await (await run).wait()).text);

console.log(await thread.ask("", { input: { messages: [{ role: "user", content: "hi" }] } }));
await (await thread.send("unread")).close();
console.log((await thread.wait()).text);
const parts = await Array.fromAsync((await thread.send("two")).text());
console.log(JSON.stringify(parts).replaceAll(",", ", "));
for (const text of ["fail", "ask"]) await thread.ask(text).catch(printReason);
await printAnswer(thread.approve());
try {
  for await (const part of (await thread.send("fail")).text()) console.log(part);
} catch (error) {
  printReason(error);
}
await printAnswer(thread.edit("picture", "edited"));
await printAnswer(thread.regenerate());
for await (const { threads } of keep.watchThreads({ userId: "ann" })) {
  console.log(threads[0].title);
  break;
}
console.log(String((await keep.admin.getUsage({})).total.failedRuns));
