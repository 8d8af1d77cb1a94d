import { useVirtualizer } from "@tanstack/react-virtual";
import { explain } from "@threadkeep/client/conversation";
import { useCallback, useEffect, useState } from "react";
import type { Row } from "../state/rows";
import { useConversation, useView } from "./context";
import { Button } from "./controls";
import { RowView } from "./RowView";

const GUESSED_HEIGHT = 140;
/** Older messages are asked for when the top of the list is this many rows away. */
const LOOK_AHEAD = 8;

/** Renders only the rows that are in view. */
export function Rows({ rows, scroller }: { rows: Row[]; scroller: HTMLElement }) {
  const conversation = useConversation();
  const canLoad = useView((view) => view.hasOlder && view.connection === "connected");
  const list = useVirtualizer({
    count: rows.length,
    getItemKey: useCallback((index: number) => rows[index].id, [rows]),
    getScrollElement: () => scroller,
    estimateSize: () => GUESSED_HEIGHT,
    initialOffset: () => rows.length * GUESSED_HEIGHT,
    anchorTo: "end",
    overscan: 2,
  });
  const shown = list.getVirtualItems();

  // A page may bring no row, being all hidden attempts, so each page's arrival is a reason to look.
  const oldest = useView(({ entries }) => entries?.[0]?.key);
  const isNearTop = shown.length > 0 && shown[0].index < LOOK_AHEAD;
  const [failure, setFailure] = useState("");
  useEffect(() => {
    if (!oldest || !canLoad || !isNearTop || failure) return;
    conversation.loadOlder().catch((error) => setFailure(explain(error)));
  }, [conversation, oldest, canLoad, isNearTop, failure]);

  return (
    <div className="rows" style={{ height: list.getTotalSize() }}>
      {failure && isNearTop && (
        <div className="failure older" role="alert">
          <p>Older messages did not load. {failure}</p>
          <Button className="small" onClick={() => setFailure("")}>
            Try again
          </Button>
        </div>
      )}
      {shown.map(({ key, index, start }) => (
        <div
          key={key}
          ref={list.measureElement}
          data-index={index}
          className={`row ${rows[index].kind}-row`}
          style={{ top: start }}
        >
          <RowView {...rows[index]} />
        </div>
      ))}
    </div>
  );
}
