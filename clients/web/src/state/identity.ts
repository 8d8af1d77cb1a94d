/** Asks the server who the user is. Nothing is shown or sent before it has said. */
import { explain, isOutage, pause } from "@threadkeep/client/conversation";
import { create } from "zustand";
import { report } from "./notices";
import { openOutbox } from "./outbox";
import { caller, isUnauthenticated, keep } from "./server";

const query = new URLSearchParams(location.search);
const asked = { app: query.get("app") ?? "", userId: query.get("user") ?? "" };

export const useIdentity = create(() => ({ isKnown: false, refusal: "" }));

export async function identify(): Promise<void> {
  try {
    const { app, userId } = await keep.history.getCaller(asked);
    Object.assign(caller, { app, userId });
  } catch (error) {
    if (isOutage(error)) return pause(500).then(identify);
    if (isUnauthenticated(error)) return report(error);
    return useIdentity.setState({ refusal: explain(error) });
  }
  openOutbox();
  useIdentity.setState({ isKnown: true });
  addEventListener("focus", checkAgain);
  document.addEventListener("visibilitychange", () => document.hidden || checkAgain());
}

/** Someone else may have signed in by cookie while the user was away from this tab. */
function checkAgain(): void {
  keep.history.getCaller(asked).then(
    ({ app, userId }) => {
      if (app !== caller.app || userId !== caller.userId) location.reload();
    },
    (error) => isOutage(error) || (isUnauthenticated(error) ? report(error) : location.reload()),
  );
}
