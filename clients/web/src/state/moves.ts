/** Moving a thread's head. The user is asked first if it would change files or stop an answer. */
import type { CallOptions } from "@connectrpc/connect";
import {
  type FileChange,
  type Message,
  RunStatus,
  reasonOf,
  type Thread,
} from "@threadkeep/client";
import type { Conversation, Target } from "@threadkeep/client/conversation";
import { create } from "zustand";
import { useAddress } from "./address";
import { startRun } from "./commands";
import { refreshFiles } from "./files";
import { notify } from "./notices";
import { keep } from "./server";

interface Plan {
  files: FileChange[];
  fileCount: number;
  previewToken: string;
  thread?: Thread;
}

type Request = Target & { preview?: boolean; force?: boolean; previewToken?: string };

export interface Move {
  name: string;
  /** Whether it can overwrite a file that is in conflict. */
  canForce: boolean;
  call(request: Request, options?: CallOptions): Promise<Plan | undefined>;
}

export interface Proposal extends Plan {
  move: Move;
  target: Target;
  /** Whether things have changed since the user last saw them. */
  isOutdated?: boolean;
}

export const useProposal = create<{ proposal?: Proposal }>(() => ({}));
useAddress.subscribe(dropProposal);

export const rollback = (messageId: string): Move => ({
  name: "Roll back",
  canForce: true,
  call: (request, options) => keep.history.rollback({ ...request, messageId }, options),
});

export const cancelRollback: Move = {
  name: "Cancel rollback",
  canForce: true,
  call: (request, options) => keep.history.cancelRollback(request, options),
};

export const switchTo = (runId: string): Move => ({
  name: "Switch branch",
  canForce: true,
  call: (request, options) =>
    keep.history.switchBranch({ ...request, through: { case: "runId", value: runId } }, options),
});

/** Sending the latest message again answers it anew, from the files that its turn began with. */
export const retry = (message: Message): Move => ({
  name: "Retry",
  canForce: false,
  call: async ({ preview, force, previewToken, ...target }, options) => {
    // A run takes no token, so a preview checks it just before.
    const request = { ...target, previewToken, preview: true };
    const plan = await rollback(message.id).call(request, options);
    if (preview) return plan;
    await startRun(target, { messages: [message] }, options);
  },
});

export async function propose({ target, getView }: Conversation, move: Move): Promise<void> {
  const seen = getView().thread;
  const proposal = await previewed(target, move);
  if (useAddress.getState().threadId !== target.threadId) return;
  // After an outage, the thread can be far from where it was at the click.
  const isOutdated = proposal.thread?.headRunId !== seen?.headRunId;
  if (proposal.fileCount || stopsRun(proposal) || isOutdated) {
    useProposal.setState({ proposal: { ...proposal, isOutdated } });
  } else await carryOut(proposal, false);
}

export function stopsRun({ thread }: Proposal): boolean {
  return thread?.status === RunStatus.LIVE;
}

/** If the move would by now do something else, that is proposed in its place. */
export async function carryOut(proposal: Proposal, force: boolean, signal?: AbortSignal) {
  const { move, target, previewToken } = proposal;
  try {
    const done = await move.call({ ...target, force, previewToken }, { signal });
    const left = done?.files.filter(({ applied }) => !applied).map(({ path }) => path) ?? [];
    if (left.length === 1) notify(`${left[0]} was left as it is.`);
    else if (left.length) notify(`${left.length} files were left as they are.`);
    dropProposal();
  } catch (error) {
    if (signal?.aborted) return;
    dropProposal();
    if (reasonOf(error) !== "PREVIEW_OUTDATED") throw error;
    useProposal.setState({ proposal: { ...(await previewed(target, move)), isOutdated: true } });
  } finally {
    refreshFiles(target.threadId);
  }
}

export function dropProposal(): void {
  useProposal.setState({ proposal: undefined });
}

async function previewed(target: Target, move: Move): Promise<Proposal> {
  const plan = await move.call({ ...target, preview: true });
  return { files: [], fileCount: 0, previewToken: "", ...plan, move, target };
}
