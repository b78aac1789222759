// What the browser remembers, for all its tabs. What it refuses to store lasts until the page closes.

const PREFIX = "seamline.";
const refused = new Map();

export function stored(name) {
  const key = PREFIX + name;
  return {
    key,
    get() {
      if (refused.has(key)) return refused.get(key);
      try {
        return localStorage.getItem(key);
      } catch {
        return null;
      }
    },
    /** An empty value removes it. */
    set(value) {
      refused.delete(key);
      try {
        if (value) localStorage.setItem(key, value);
        else localStorage.removeItem(key);
      } catch {
        refused.set(key, value);
      }
    },
  };
}

export function forgetAll() {
  refused.clear();
  try {
    for (const key of Object.keys(localStorage)) if (key.startsWith(PREFIX)) localStorage.removeItem(key);
  } catch {
    // Nothing was stored.
  }
}

export const token = stored("token");
export const theme = stored("theme");
