// Noticing what other front ends do.

const INTERVAL_MS = 3000;

/** Call `look` now and then, and as soon as the tab is shown, until `signal` aborts. A hidden tab asks nothing. */
export function poll(look, signal) {
  let busy = false;
  async function tick() {
    if (busy || document.hidden) return;
    busy = true;
    try {
      await look();
    } finally {
      busy = false;
    }
  }
  const timer = setInterval(tick, INTERVAL_MS);
  document.addEventListener("visibilitychange", tick, { signal });
  signal.addEventListener("abort", () => clearInterval(timer));
}
