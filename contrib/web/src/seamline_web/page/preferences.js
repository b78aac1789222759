// What the browser remembers. Where storage is forbidden, it lasts until the page closes.

function stored(area, key) {
  let kept = null;
  return {
    get() {
      try {
        return window[area].getItem(key);
      } catch {
        return kept;
      }
    },
    set(value) {
      kept = value;
      try {
        window[area].setItem(key, value);
      } catch {
        // `kept` stands in.
      }
    },
  };
}

// The token lasts only for the tab, since another program may serve this port tomorrow.
export const token = stored("sessionStorage", "seamline.token");
export const theme = stored("localStorage", "seamline.theme");
