import { FileAction } from "@threadkeep/client";
import { carryOut, useProposal } from "../state/moves";
import { Button, Dialog } from "./controls";

const ACTIONS: Record<FileAction, string> = {
  [FileAction.UNSPECIFIED]: "Change",
  [FileAction.CREATE]: "Restore",
  [FileAction.MODIFY]: "Change",
  [FileAction.DELETE]: "Delete",
};

/** Lists what a move of the head would do to files, before it is made. */
export function MoveDialog() {
  const { proposal } = useProposal();
  if (!proposal) return null;
  const { move, files, fileCount } = proposal;
  const hasConflicts = files.some(({ conflict }) => conflict);
  const close = () => useProposal.setState({ proposal: undefined });
  const confirm = (force: boolean) => carryOut(proposal, force).finally(close);

  return (
    <Dialog title={`${move.name}?`} onClose={close}>
      <p>This affects {fileCount === 1 ? "one file" : `${fileCount} files`} as well as the chat.</p>
      <ul className="changes">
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
        <Button onClick={close}>Not now</Button>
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
