export function pause(milliseconds: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** A hidden tab has no frames, and nor has Node.js. */
function nextFrame(task: () => void): void {
  if (globalThis.document?.hidden !== false) return void setTimeout(task);
  const run = () => {
    cancelAnimationFrame(frame);
    document.removeEventListener("visibilitychange", run);
    task();
  };
  const frame = requestAnimationFrame(run);
  document.addEventListener("visibilitychange", run);
}

/** However often the result is called, `task` runs once in the next frame. */
export function oncePerFrame(task: () => void): () => void {
  let isDue = false;
  return () => {
    if (isDue) return;
    isDue = true;
    nextFrame(() => {
      isDue = false;
      task();
    });
  };
}
