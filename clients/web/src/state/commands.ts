/** Commands that take more than one plain call. Their effects arrive on the thread's stream. */
import type { MessageInitShape } from "@bufbuild/protobuf";
import { type RunAgentInputSchema, reasonOf } from "@threadkeep/client";
import type { Target } from "@threadkeep/client/conversation";
import { keep } from "./server";

/** Resolves once the run is stored. It goes on without its caller. */
export async function startRun(
  target: Target,
  input: MessageInitShape<typeof RunAgentInputSchema>,
) {
  for await (const _ of keep.run({ ...target, input })) return;
}

export async function stop(target: Target): Promise<void> {
  await keep.runs.cancelRun(target).catch((error) => {
    if (reasonOf(error) !== "NO_LIVE_RUN") throw error;
  });
}
