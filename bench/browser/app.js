/** A small React app, which runs in the browser. Its list is the server's, and each route fetches it anew. */
/* global addEventListener, removeEventListener, document, history, location */
import { createElement as h, useEffect, useState } from "react";
import { createRoot } from "react-dom/client";

/** @typedef {{ id: number, title: string, done: boolean }} Chore */

/** @type {Promise<any>} */
let latest = Promise.resolve();

/**
 * Requests go one after another, so that a quick tool's next route cannot overtake what it has just saved.
 * @param {string} method
 * @param {object} [body]
 * @returns {Promise<Chore[]>} The whole list, as it is after the request.
 */
function request(method, body) {
  latest = latest.then(async () => (await fetch("/api/chores", { method, body: JSON.stringify(body) })).json());
  return latest;
}

/** @returns {[Chore[] | undefined, (chores: Chore[]) => void]} */
function useChores() {
  const [chores, setChores] = useState();
  useEffect(() => void request("GET").then(setChores), []);
  return [chores, setChores];
}

function List() {
  const [chores, setChores] = useChores();
  const [title, setTitle] = useState("");
  if (!chores) return h("p", null, "Loading…");

  /** @param {Event} event */
  async function add(event) {
    event.preventDefault();
    setChores(await request("POST", { title }));
    setTitle("");
  }

  /** @param {Chore} chore */
  function item({ id, title, done }) {
    const onChange = () => {
      // Some tools check that a box changed as soon as they have clicked it, so this one does not wait for the server.
      setChores(chores.map((chore) => (chore.id === id ? { ...chore, done: !done } : chore)));
      request("PATCH", { id, done: !done });
    };
    return h("li", { key: id }, h("label", null, h("input", { type: "checkbox", checked: done, onChange }), title));
  }

  const input = h("input", { value: title, onChange: (event) => setTitle(event.target.value) });
  return h(
    "main",
    null,
    h("h1", null, "Chores"),
    h("form", { onSubmit: add }, h("label", null, "New chore", input), h("button", null, "Add")),
    h("ul", null, chores.map(item)),
  );
}

function Summary() {
  const [chores] = useChores();
  if (!chores) return h("p", null, "Loading…");
  const done = chores.filter((chore) => chore.done).map((chore) => chore.title);
  return h("main", null, h("h1", null, "Progress"), h("p", null, `Finished ${done.length} of ${chores.length}: ${done.join(", ")}`));
}

function App() {
  const [path, setPath] = useState(location.pathname);
  useEffect(() => {
    const follow = () => setPath(location.pathname);
    addEventListener("popstate", follow);
    return () => removeEventListener("popstate", follow);
  }, []);

  /**
   * @param {string} href
   * @param {string} name
   */
  function link(href, name) {
    /** @param {Event} event */
    function onClick(event) {
      event.preventDefault();
      history.pushState(null, "", href);
      setPath(href);
    }
    return h("a", { href, onClick }, name);
  }

  return h("div", null, h("nav", null, link("/app", "List"), " ", link("/app/summary", "Summary")), h(path === "/app" ? List : Summary));
}

createRoot(document.getElementById("root")).render(h(App));
