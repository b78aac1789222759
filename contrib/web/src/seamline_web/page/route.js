// Where the user is: `agent`, `view` or `panel`, `session`, `run` and `at` (a message), kept in the address after "#".

export function here() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** The address of a place. It keeps the current agent unless it names another. */
export function address(place = {}) {
  const given = Object.entries({ agent: here().agent, ...place }).filter(([, value]) => value != null);
  return `#${new URLSearchParams(given)}`;
}

export function go(place) {
  if (address(place) === (location.hash || "#")) dispatchEvent(new Event("hashchange"));
  else location.hash = address(place);
}
