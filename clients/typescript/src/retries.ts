export const DEFAULT_TIMEOUT_MS = 30_000;

/** Paces attempts, and gives up when they have failed for too long. */
export class Retries {
  private failures = 0;
  private deadline = 0;
  private began = Date.now();

  constructor(
    private readonly timeoutMs: number,
    private readonly signal?: AbortSignal | null,
  ) {}

  /** The next failure is the first. */
  progress(): void {
    this.failures = 0;
  }

  /** Waits before the next attempt, or throws the error if there is to be none. */
  async pauseAfter(error: unknown): Promise<void> {
    const now = Date.now();
    // A connection that was quiet for that long was a good one.
    if (this.failures === 0 || now - this.began > this.timeoutMs) {
      this.failures = 0;
      this.deadline = now + this.timeoutMs;
    }
    if (now > this.deadline || this.signal?.aborted) throw error;
    const longest = Math.min(50 * 2 ** this.failures++, 2000);
    await new Promise((resolve) => setTimeout(resolve, longest * (0.5 + Math.random() / 2)));
    this.began = Date.now();
  }
}
