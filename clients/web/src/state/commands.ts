/** Commands that take more than one plain call. Their effects arrive on the thread's stream. */
import type { MessageInitShape } from "@bufbuild/protobuf";
import type { CallOptions } from "@connectrpc/connect";
import { newId, type RunAgentInputSchema, reasonOf } from "@threadkeep/client";
import type { Target } from "@threadkeep/client/conversation";
import { keep } from "./server";

/** Resolves once the run is stored. It goes on without its caller. */
export async function startRun(
  target: Target,
  input: MessageInitShape<typeof RunAgentInputSchema>,
  options?: CallOptions,
) {
  for await (const _ of keep.run({ ...target, input }, options)) return;
}

/** Many models refuse a conversation that ends in their own words, so they are then asked to. */
export function goOn(target: Target, isAfterText: boolean) {
  const body = { case: "content" as const, value: "Please go on." };
  return startRun(target, { messages: isAfterText ? [{ id: newId(), role: "user", body }] : [] });
}

/** By name, as the request may arrive when another run is live. */
export async function stop(target: Target, runId: string): Promise<void> {
  await keep.runs.cancelRun({ ...target, runId }).catch((error) => {
    if (reasonOf(error) !== "NO_LIVE_RUN") throw error;
  });
}
