import { FileAction } from "@threadkeep/client";
import { carryOut, dropProposal, type Proposal, stopsRun, useProposal } from "../state/moves";
import { useConversation } from "./context";
import { Button, Dialog, useLifetime } from "./controls";

const ACTIONS: Record<FileAction, string> = {
  [FileAction.UNSPECIFIED]: "Change",
  [FileAction.CREATE]: "Restore",
  [FileAction.MODIFY]: "Change",
  [FileAction.DELETE]: "Delete",
};

/** Says what else a move of the head would do, before it is made. */
export function MoveDialog() {
  const { proposal } = useProposal();
  const { threadId } = useConversation().target;
  if (proposal?.target.threadId !== threadId) return null;
  // A new dialog, so that a key which was meant for the old one confirms nothing.
  return <Confirmation key={proposal.previewToken} proposal={proposal} />;
}

function Confirmation({ proposal }: { proposal: Proposal }) {
  const { move, files, fileCount, isOutdated } = proposal;
  const hasConflicts = files.some(({ conflict }) => conflict);
  const lifetime = useLifetime();
  const confirm = (force: boolean) => carryOut(proposal, force, lifetime());

  return (
    <Dialog title={`${move.name}?`} onClose={dropProposal}>
      {isOutdated && <p role="alert">The conversation or its files have changed. Look again.</p>}
      {stopsRun(proposal) && <p>This stops the answer that is being written.</p>}
      {fileCount > 0 && (
        <p>
          This affects {fileCount === 1 ? "one file" : `${fileCount} files`} as well as the chat.
        </p>
      )}
      <ul className="changes" hidden={!fileCount}>
        {files.map(({ path, action, conflict }) => (
          <li key={path}>
            <code>{path}</code>
            {conflict && <span className="tag warning">Conflict</span>}
            <span className="tag">{ACTIONS[action]}</span>
          </li>
        ))}
        {fileCount > files.length && <li>and {fileCount - files.length} more</li>}
      </ul>
      {hasConflicts && (
        <p>
          Someone else may have changed the files in conflict. They stay as they are
          {move.canForce && ", unless you overwrite them"}.
        </p>
      )}
      <div className="buttons">
        <Button onClick={dropProposal}>Not now</Button>
        {hasConflicts && move.canForce && (
          <Button className="danger" onClick={() => confirm(true)}>
            Overwrite conflicts
          </Button>
        )}
        <Button className="primary" onClick={() => confirm(false)}>
          {move.name}
        </Button>
      </div>
    </Dialog>
  );
}
