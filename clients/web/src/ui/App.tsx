import { useEffect, useLayoutEffect, useMemo } from "react";
import { useAddress } from "../state/address";
import { conversationOf } from "../state/conversation";
import { NEW_CHAT } from "../state/drafts";
import { usePreferences } from "../state/preferences";
import { Composer } from "./Composer";
import { ConversationContext } from "./context";
import { Files } from "./Files";
import { Header } from "./Header";
import { MoveDialog } from "./MoveDialog";
import { Notice } from "./Notice";
import { Queue } from "./Queue";
import { Sidebar } from "./Sidebar";
import { Transcript } from "./Transcript";

export function App() {
  const { threadId, isNew } = useAddress();
  const { theme, showsFiles } = usePreferences();
  const conversation = useMemo(() => conversationOf(threadId), [threadId]);
  useEffect(() => conversation.follow(), [conversation]);
  useLayoutEffect(() => {
    document.documentElement.dataset.theme = theme ?? "system";
  }, [theme]);

  return (
    <ConversationContext value={conversation}>
      <Sidebar />
      <main key={threadId}>
        <Header />
        <Transcript />
        <footer className="column">
          <Notice />
          <Queue />
          <Composer draftId={isNew ? NEW_CHAT : threadId} />
        </footer>
        <MoveDialog />
      </main>
      {showsFiles && <Files key={`files of ${threadId}`} />}
    </ConversationContext>
  );
}
