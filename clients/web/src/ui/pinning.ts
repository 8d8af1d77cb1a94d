import { useCallback, useLayoutEffect, useState } from "react";

/** How near to the end counts as being there. */
const NEAR_PX = 48;

/** Keeps a scroller at its end as its content grows, until the user scrolls up. */
export function usePinnedScroll(scroller: HTMLElement | null) {
  const [isPinned, setPinned] = useState(true);

  useLayoutEffect(() => {
    if (!scroller?.firstElementChild) return;
    let top = scroller.scrollTop;
    let pinned = isPinned;
    const onScroll = () => {
      const isNear = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_PX;
      pinned = isNear || (pinned && scroller.scrollTop >= top);
      top = scroller.scrollTop;
      setPinned(pinned);
    };
    const resizes = new ResizeObserver(() => {
      if (pinned) scroller.scrollTop = scroller.scrollHeight;
      top = scroller.scrollTop;
    });
    resizes.observe(scroller);
    resizes.observe(scroller.firstElementChild);
    scroller.addEventListener("scroll", onScroll);
    return () => {
      resizes.disconnect();
      scroller.removeEventListener("scroll", onScroll);
    };
  }, [scroller, isPinned]);

  return { isPinned, pin: useCallback(() => setPinned(true), []) };
}
