/** A task's changes: loads more of them as they come into view, folds files, marks them as seen, and sets them in two columns. */
import { updates } from "./live.js";
import { anchorsWithoutLines, placeComments } from "./comments.js";
import { closest, findAll, parsePage, problemElement, showScriptedControls } from "./dom.js";
import { clearOldProblems, post, showProblem } from "./sends.js";

/** So many lines are fetched unasked, which lets the browser's own search find them. */
const LINES_AHEAD = 1500;
/** Lets the rows that have come be drawn and used, before the browser is busy with more. */
const PAUSE_BETWEEN_LOADS_MS = 300;
const MOST_LINES_OPENED_UNASKED = 100;

const diff = document.getElementById("diff");

/**
 * Fetches another part of the changes.
 * @param {string} address
 */
async function fetchPart(address) {
  const page = parsePage(await (await fetch(address).catch(() => Promise.reject(new Error("The hub did not answer")))).text());
  const problem = page.querySelector(".plain .problem, #unread")?.textContent ?? (page.querySelector(".dashboard") ? "" : "The hub did not answer");
  if (problem) throw new Error(problem);
  const digest = page.getElementById("diff")?.dataset.digest;
  if (digest && digest !== diff?.dataset.digest) throw new Error("The changes are no longer what this page shows. Load it again");
  return page;
}

/**
 * Replaces a placeholder with what its link leads to. After a failure the link stays, to be tapped.
 * @param {HTMLElement} placeholder
 * @param {string} address
 */
async function load(placeholder, address = placeholder.querySelector("a")?.href ?? "") {
  if (placeholder.ariaBusy) return;
  placeholder.ariaBusy = "true";
  placeholder.querySelector(".problem")?.remove();
  try {
    const page = await fetchPart(address);
    const lines = placeholder.closest(".file") && page.querySelector("#lines, #diff-files .body");
    const nodes = lines ? [...lines.children] : findAll("#diff-files > .file, #diff-files > .more:last-child", page);
    // The first file may go on from the part before.
    const begun = !lines && document.getElementById(nodes[0].id)?.querySelector(".body");
    if (begun) begun.append(...findAll(".body > *", nodes.shift()));
    placeholder.replaceWith(...nodes);
    finishDiff();
  } catch (error) {
    placeholder.ariaBusy = null;
    placeholder.append(problemElement("span", /** @type {Error} */ (error).message));
  }
}

const nearing = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter(({ isIntersecting }) => isIntersecting)) void load(/** @type {HTMLElement} */ (target));
  },
  { rootMargin: "3000px" },
);

function loadAhead() {
  setTimeout(async () => {
    const [next] = findAll("#diff-files > [data-loads]:not(:has(.problem))");
    if (!next || findAll("#diff .line").length >= LINES_AHEAD) return;
    await load(next);
    loadAhead();
  }, PAUSE_BETWEEN_LOADS_MS);
}

function finishDiff() {
  if (!diff) return;
  showScriptedControls(diff);
  for (const placeholder of findAll("[data-loads]", diff)) nearing.observe(placeholder);
  placeComments();
  openCommentedGaps();
}

/** Opens the unchanged lines that have unsent comments. Each load opens a part of a gap, and then comes back here. */
function openCommentedGaps() {
  for (const { path, last_line: line } of anchorsWithoutLines()) {
    for (const link of /** @type {HTMLAnchorElement[]} */ (findAll(`.file[data-path="${CSS.escape(path)}"] .gap:not(:has(.problem)) > a`))) {
      const gap = new URL(link.href).searchParams;
      const fromStart = line - Number(gap.get("first"));
      const fromEnd = Number(gap.get("last") ?? Infinity) - line;
      const isNear = (gap.get("from_end") === "true" ? fromEnd : fromStart) < MOST_LINES_OPENED_UNASKED;
      if (fromStart >= 0 && fromEnd >= 0 && isNear) void load(/** @type {HTMLElement} */ (link.parentElement), link.href);
    }
  }
}

/**
 * @param {HTMLElement} file
 * @param {boolean} isFolded
 */
function fold(file, isFolded) {
  file.classList.toggle("folded", isFolded);
  file.querySelector(".fold")?.setAttribute("aria-expanded", String(!isFolded));
  // The header of a long file has stayed at the top of the screen, and the next file is to follow it there.
  if (file.getBoundingClientRect().top < 0) file.scrollIntoView();
}

/** Marks are sent one at a time, so that the last tap is the one that stands. */
let marking = Promise.resolve();
/**
 * @param {HTMLElement} file
 * @param {HTMLInputElement} box
 */
function markSeen(file, box) {
  const { machine = "", task = "", marksSeen = "" } = diff?.dataset ?? {};
  const isSeen = box.checked;
  const show = (/** @type {boolean} */ seen) => {
    box.checked = seen;
    fold(file, seen);
    document.querySelector(`.files [href$="#${file.id}"]`)?.parentElement?.classList.toggle("done", seen);
  };
  show(isSeen);
  const fields = Object.entries({ machine, task, path: file.dataset.path ?? "", object: isSeen ? box.value : "" });
  marking = marking.then(() => post(marksSeen, fields)).then(
    clearOldProblems,
    (/** @type {Error} */ error) => (show(!isSeen), showProblem(null, `The mark was not saved: ${error.message}`)),
  );
}

/** @param {boolean} isSplit */
function setColumns(isSplit) {
  diff?.classList.toggle("split", isSplit);
  document.getElementById("columns")?.setAttribute("aria-pressed", String(isSplit));
}

diff?.addEventListener("click", (event) => {
  const link = /** @type {HTMLAnchorElement | null} */ (closest(event.target, "a"));
  const placeholder = closest(link, ".gap, [data-loads]");
  const file = closest(closest(event.target, ".fold"), ".file");
  const listed = closest(link, ".files") && document.getElementById(link?.hash.slice(1) ?? "");
  if (link && placeholder) {
    event.preventDefault();
    void load(placeholder, link.href);
  } else if (listed) {
    event.preventDefault();
    fold(listed, false);
    listed.scrollIntoView();
  } else if (file) {
    fold(file, !file.matches(".folded"));
  } else if (closest(event.target, "#columns")) {
    localStorage.setItem("columns", diff.matches(".split") ? "one" : "two");
    setColumns(!diff.matches(".split"));
  }
});
diff?.addEventListener("change", ({ target }) => {
  const file = closest(closest(target, ".seen"), ".file");
  if (file) markSeen(file, /** @type {HTMLInputElement} */ (target));
});
// The changes could not be read when the page was loaded, and now they can.
updates.addEventListener("before", (event) => !diff && /** @type {CustomEvent<Document>} */ (event).detail.getElementById("diff") && location.reload());

setColumns(localStorage.getItem("columns") !== "one");
if (matchMedia("(min-width: 1200px)").matches) diff?.querySelector(".files")?.setAttribute("open", "");
finishDiff();
addEventListener("load", loadAhead);
