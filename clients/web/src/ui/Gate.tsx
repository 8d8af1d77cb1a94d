import { useIdentity } from "../state/identity";
import { useNotices } from "../state/notices";
import { signOut, token } from "../state/token";
import { App } from "./App";
import { Button, Dialog } from "./controls";
import { TokenDialog } from "./TokenDialog";

/** The chat is in the page only while the server knows who its user is. */
export function Gate() {
  const { isKnown, refusal } = useIdentity();
  if (useNotices(({ needsToken }) => needsToken)) return <TokenDialog />;
  if (isKnown) return <App />;
  if (!refusal) return <output className="welcome hint">Connecting…</output>;
  return (
    <Dialog title="This chat cannot be opened">
      <p role="alert">{refusal}</p>
      <div className="buttons">{token && <Button onClick={signOut}>Sign out</Button>}</div>
    </Dialog>
  );
}
