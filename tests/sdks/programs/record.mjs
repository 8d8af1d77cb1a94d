// Records three runs. It writes a word for each line that it reads, and prints how each ended.
import { createInterface } from "node:readline";
import { RunStatus } from "@threadkeep/client";
import { createRecorder } from "@threadkeep/client/node";

const [address, token] = process.argv.slice(2);
const record = createRecorder({ grpcUrl: `http://${address}`, token });
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();

async function answer(run) {
  console.log(String(run.input.messages.length));
  for (;;) {
    const { value: word } = await lines.next();
    if (!word) return;
    if (word === "fail") throw new RangeError("a secret");
    run.write(word);
  }
}

for (const text of ["U1", "U2", "U3"]) {
  try {
    console.log(RunStatus[(await record({ threadId: "t", text }, answer)).status]);
  } catch (error) {
    console.log(error instanceof RangeError ? "RAISED" : error);
  }
}
