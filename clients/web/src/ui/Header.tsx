import type { View } from "@threadkeep/client/conversation";
import { FolderTree, PanelLeft } from "lucide-react";
import { useEffect } from "react";
import { usePreferences } from "../state/preferences";
import { useView } from "./context";
import { IconButton } from "./controls";
import { SIDEBAR_ID } from "./Sidebar";

const CONNECTION: Record<View["connection"], string> = {
  connecting: "Connecting…",
  connected: "Connected",
  lost: "Reconnecting…",
  refused: "Not connected",
};

export function Header() {
  const title = useView(({ thread }) => thread && (thread.title || "New chat"));
  const connection = useView((view) => view.connection);
  const { showsFiles } = usePreferences();
  useEffect(() => {
    document.title = title ? `${title} · Threadkeep` : "Threadkeep";
    return () => {
      document.title = "Threadkeep";
    };
  }, [title]);

  return (
    <header>
      <IconButton
        className="narrow-only"
        icon={PanelLeft}
        label="Show threads"
        popoverTarget={SIDEBAR_ID}
      />
      <h1 dir="auto">{title}</h1>
      <output className="connection" aria-label="Connection" data-state={connection}>
        <i className="dot" />
        <span>{CONNECTION[connection]}</span>
      </output>
      <IconButton
        icon={FolderTree}
        label="Files"
        aria-pressed={showsFiles}
        repeats
        onClick={() => usePreferences.setState({ showsFiles: !showsFiles })}
      />
    </header>
  );
}
