/** Moving a thread's head. Where files would change with it, the user sees them first. */
import { type FileChange, type Message, RunStatus } from "@threadkeep/client";
import type { Conversation, Target } from "@threadkeep/client/conversation";
import { create } from "zustand";
import { startRun, stop } from "./commands";
import { refreshFiles } from "./files";
import { notify } from "./notices";
import { keep } from "./server";

interface Plan {
  files: FileChange[];
  fileCount: number;
}

export interface Move {
  name: string;
  /** Whether it can overwrite a file that is in conflict. */
  canForce: boolean;
  call(request: Target & { preview?: boolean; force?: boolean }): Promise<Plan | undefined>;
}

export interface Proposal extends Plan {
  move: Move;
  target: Target;
}

export const useProposal = create<{ proposal?: Proposal }>(() => ({}));

export const rollback = (messageId: string): Move => ({
  name: "Roll back",
  canForce: true,
  call: (request) => keep.history.rollback({ ...request, messageId }),
});

export const cancelRollback: Move = {
  name: "Cancel rollback",
  canForce: true,
  call: (request) => keep.history.cancelRollback(request),
};

export const switchTo = (runId: string): Move => ({
  name: "Switch branch",
  canForce: true,
  call: (request) =>
    keep.history.switchBranch({ ...request, through: { case: "runId", value: runId } }),
});

/** Sending the latest message again answers it anew, from the files that its turn began with. */
export const retry = (message: Message): Move => ({
  name: "Retry",
  canForce: false,
  call: async (request) => {
    if (request.preview) return rollback(message.id).call(request);
    await startRun(request, { messages: [message] });
  },
});

export async function propose({ target, getView }: Conversation, move: Move): Promise<void> {
  // The move would stop a live run anyway, and a preview knows only of runs that have ended.
  if (getView().thread?.status === RunStatus.LIVE) await stop(target);
  const { files = [], fileCount = 0 } = (await move.call({ ...target, preview: true })) ?? {};
  const proposal = { move, target, files, fileCount };
  if (fileCount) useProposal.setState({ proposal });
  else await carryOut(proposal, false);
}

export async function carryOut({ move, target }: Proposal, force: boolean): Promise<void> {
  const done = await move.call({ ...target, force });
  refreshFiles(target.threadId);
  const left = done?.files.filter(({ applied }) => !applied).map(({ path }) => path) ?? [];
  if (left.length === 1) notify(`${left[0]} was left as it is.`);
  else if (left.length) notify(`${left.length} files were left as they are.`);
}
