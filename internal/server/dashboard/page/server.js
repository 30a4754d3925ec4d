// Asking the server, once or again and again.
import { useEffect, useRef, useState } from "preact-hooks";

const token = new URLSearchParams(location.search).get("token");
const TIMEOUT = 15_000;
// A question is asked so rarely that answering it takes at most this part of the server's time.
const DUTY = 1 / 60;
// The quickest answer so far took about what the link does, which costs the server nothing.
let latency = Infinity;

export async function ask(path, body) {
  const response = await fetch(`v1/${path}`, {
    method: body ? "POST" : "GET",
    body: JSON.stringify(body),
    headers: { Authorization: `Bearer ${token}` },
    signal: AbortSignal.timeout(TIMEOUT),
  });
  if (response.ok) return response.json();
  const refusal = await response.json().catch(() => ({ error: response.statusText }));
  throw Object.assign(new Error(refusal.error), { status: response.status });
}

// Everything on the page asks again at once, as after a cancel.
export const refresh = () => dispatchEvent(new Event("refresh"));

// Repeats a step while the page can be seen. The step returns how long to pause, or null to stop.
export function useRepeat(step, dependencies) {
  const latest = useRef();
  latest.current = step;
  useEffect(() => {
    let timer;
    let turn;
    const take = async () => {
      clearTimeout(timer);
      if (document.hidden && turn) return;
      const mine = {};
      turn = mine;
      const pause = await latest.current(() => turn === mine);
      if (turn === mine && pause !== null) timer = setTimeout(take, pause);
    };
    take();
    addEventListener("refresh", take);
    addEventListener("visibilitychange", take);
    return () => {
      turn = null;
      clearTimeout(timer);
      removeEventListener("refresh", take);
      removeEventListener("visibilitychange", take);
    };
  }, dependencies);
}

// Gives the last answer to a path, and the error if the last question failed. A new key asks at once.
export function usePoll(path, { every = 1000, atLeastEvery = 15 * every, key = path } = {}) {
  const [state, setState] = useState({});
  useRepeat(
    async (wanted) => {
      if (!path) return null;
      const began = performance.now();
      try {
        const data = await ask(path);
        const taken = performance.now() - began;
        latency = Math.min(latency, taken);
        if (wanted()) setState({ data });
        return Math.min(Math.max(every, (taken - latency) / DUTY), atLeastEvery);
      } catch (error) {
        if (wanted()) setState(({ data }) => ({ data, error }));
        return 2000;
      }
    },
    [key],
  );
  return state;
}
