// Prints the events a second of a bare client and of the SDK, in turn.
import { createThreadkeep } from "@threadkeep/client";

const [address, text, rounds] = process.argv.slice(2);
const keep = createThreadkeep({ url: `http://${address}` });
for (let round = 0; round < 2 * rounds; round++) {
  const [run, began] = [round % 2 ? keep.run : keep.runs.run, performance.now()];
  let count = 0;
  for await (const { events } of run({ threadId: crypto.randomUUID(), text }))
    count += events.length;
  console.log((1000 * count) / (performance.now() - began));
}
