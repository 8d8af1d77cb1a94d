// Times calls through the SDK. `interfaces.Sdk` describes the lines that it reads and prints.
import { createInterface } from "node:readline";
import { fromBinary, toBinary } from "@bufbuild/protobuf";
import * as sdk from "@threadkeep/client";

const keep = sdk.createThreadkeep({ url: `http://${process.argv[2]}` });
const stubs = { ...keep.runs, ...keep.history, ...keep.queue, ...keep.files };
const calls = { ...stubs, run: keep.run, snapshot: keep.snapshot, watchThread: keep.watch };

const services = { ...sdk };
for await (const line of createInterface({ input: process.stdin })) {
  const [, service, name, data] = line.match(/(\w+)\/(\w+) (.*)/);
  const method = services[service].methods.find((each) => each.name === name);
  const [request, responses] = [fromBinary(method.input, Buffer.from(data, "base64")), []];
  const began = performance.now();
  const result = calls[method.localName](request);
  for await (const response of method.methodKind === "unary" ? [result] : result) {
    responses.push(response);
    if (name === "WatchThread" && response.events.length) break;
  }
  const elapsed = performance.now() - began;
  const encoded = responses.map((each) => Buffer.from(toBinary(method.output, each)));
  console.log(`${elapsed} ${encoded.map((each) => each.toString("base64")).join(" ")}`);
}
