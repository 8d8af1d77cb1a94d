import { X } from "lucide-react";
import { useEffect } from "react";
import { notify, useNotices } from "../state/notices";
import { IconButton } from "./controls";

const SHOWN_MS = 10_000;

export function Notice() {
  const { notice } = useNotices();
  useEffect(() => {
    if (!notice) return;
    const timer = setTimeout(notify, SHOWN_MS, "");
    return () => clearTimeout(timer);
  }, [notice]);

  return (
    notice && (
      <div className="notice" role="alert">
        <span>{notice}</span>
        <IconButton icon={X} label="Dismiss" onClick={() => notify("")} />
      </div>
    )
  );
}
