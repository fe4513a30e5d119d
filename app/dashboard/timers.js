// Limit the rate of the page's requests and drawing.

export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** Resolves at once, unless the tab is in the background. */
export async function waitUntilVisible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/**
 * Wrap `task` so that runs never overlap and are at least `intervalMs` apart. Calls made during a run
 * coalesce into one more run, so the last run starts after the last call.
 */
export function throttle(task, intervalMs) {
  let isPending = false;
  let isRunning = false;
  return async () => {
    isPending = true;
    if (isRunning) return;
    isRunning = true;
    while (isPending) {
      isPending = false;
      await task().catch(reportError);
      await sleep(intervalMs);
    }
    isRunning = false;
  };
}
