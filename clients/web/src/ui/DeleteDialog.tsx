import { openThread, useAddress } from "../state/address";
import { EMPTY, editDraft } from "../state/drafts";
import { discardUnsent } from "../state/outbox";
import { deleteThread } from "../state/threads";
import { Button, Dialog, useLifetime } from "./controls";

/** Closing it gives up on a deletion that is still waiting for the network. */
export function DeleteDialog(props: { threadId: string; name: string; onClose(): void }) {
  const { threadId, name, onClose } = props;
  const lifetime = useLifetime();

  async function remove() {
    const signal = lifetime();
    try {
      await discardUnsent(threadId, () => deleteThread(threadId, signal));
      editDraft(threadId, EMPTY);
      if (useAddress.getState().threadId === threadId) openThread();
    } catch (error) {
      if (!signal.aborted) throw error;
    } finally {
      if (!signal.aborted) onClose();
    }
  }

  return (
    <Dialog title="Delete this thread?" onClose={onClose}>
      <p>“{name}” will be erased, with its queue and stored files. This cannot be undone.</p>
      <div className="buttons">
        <Button onClick={onClose}>Cancel</Button>
        <Button className="danger" onClick={remove}>
          Delete
        </Button>
      </div>
    </Dialog>
  );
}
