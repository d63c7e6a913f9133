/** The home's files: looking through them, downloading one, and uploading by a button or a drop. */
import { byId, fillRow, newRow, notify } from "./dom.js";
import { on, request } from "./connection.js";

/** @typedef {{ name: string, size: number, is_dir: boolean }} FolderEntry */

const picker = /** @type {HTMLInputElement} */ (byId("picker"));
/** @type {string[]} */
let folder = [];
/** What the list shows, so that it is left alone while nothing has changed. */
let shown = "";

/** @param {number} bytes */
function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(bytes || 1) / 3), 3);
  return `${(bytes / 1000 ** power).toFixed(power && 1)} ${["B", "kB", "MB", "GB"][power]}`;
}

/** @param {Error} error */
const showError = (error) => notify(error.message);

/** @returns {Promise<void>} */
export async function showFolder(parts = folder) {
  /** @type {{ entries: FolderEntry[] } | Error} */
  const answer = await request("GET", "files", parts.join("/")).catch((error) => error);
  // The folder that was shown may have been removed.
  if (answer instanceof Error) return parts === folder && parts.length ? void showFolder(parts.slice(0, -1)) : showError(answer);
  const listing = JSON.stringify([parts, answer]);
  if (listing === shown) return;
  const focused = document.activeElement?.textContent;
  const hadFocus = byId("file-list").contains(document.activeElement) || byId("crumbs").contains(document.activeElement);
  folder = parts;
  shown = listing;
  const crumb = (/** @type {string} */ textContent, /** @type {number} */ index) =>
    Object.assign(document.createElement("button"), { textContent, onclick: () => showFolder(parts.slice(0, index)) });
  byId("crumbs").replaceChildren(...["Home", ...parts].map(crumb).flatMap((button) => [button, "/"]));
  // Hidden files go last, and folders before files.
  const rank = (/** @type {FolderEntry} */ entry) => 2 * Number(entry.name.startsWith(".")) + Number(!entry.is_dir);
  const rows = answer.entries.toSorted((a, b) => rank(a) - rank(b)).map(({ name, size: bytes, is_dir }) => {
    const row = newRow(() => (is_dir ? showFolder([...parts, name]) : download([...parts, name].join("/")).catch(showError)));
    return fillRow(row, is_dir ? { mark: "▸", markLabel: "Open", name, aside: "" } : { mark: "↓", markLabel: "Download", name, aside: size(bytes) });
  });
  byId("file-list").replaceChildren(...rows);
  const buttons = [...byId("file-list").querySelectorAll("button")];
  if (hadFocus) (buttons.find((button) => button.textContent === focused) ?? buttons[0] ?? byId("upload")).focus();
}

// Files change when a call or a job ends. A burst of those makes one request.
let refresh = 0;
for (const type of ["activity", "jobs"]) {
  on(type, () => (refresh ||= setTimeout(() => ((refresh = 0), byId("files").offsetParent && showFolder()), 300)));
}

/** @param {string} path */
async function download(path) {
  const { url } = await request("POST", "files/download", path);
  Object.assign(document.createElement("a"), { href: url, download: "" }).click();
}

/** Uploads go one after another, also those of a later drop. */
let uploading = Promise.resolve();

/**
 * Lists a file, and returns the work of uploading it. A failure stays in the list until it is picked.
 * @param {File} file
 * @param {string[]} into
 */
function queueUpload(file, into) {
  const stop = new AbortController();
  const row = byId("upload-list").appendChild(newRow(() => (stop.abort(), row.remove())));
  const show = (/** @type {string} */ aside) => fillRow(row, { mark: "↑", markLabel: "Stop uploading", name: file.name, aside });
  const onProgress = (/** @type {number} */ bytes) => show(`${Math.floor((100 * bytes) / (file.size || 1))}% of ${size(file.size)}`);
  show("waiting");
  return async () => {
    if (stop.signal.aborted) return;
    try {
      onProgress(0);
      const { path } = await request("PUT", "files", [...into, file.name].join("/"), { body: file, onProgress, signal: stop.signal });
      row.remove();
      notify(`Uploaded to ~/${path}`);
    } catch (error) {
      const more = `${file.name} was not uploaded: ${/** @type {Error} */ (error).message}`;
      fillRow(row, { mark: "✗", markLabel: "Dismiss", name: file.name, aside: "", more, hasFailed: true });
      if (!row.offsetParent) notify(more);
    }
    await showFolder();
  };
}

/** @param {File[]} files */
function upload(files) {
  byId("side").hidden = false;
  byId("panel").ariaExpanded = "true";
  byId("files-tab").click();
  for (const file of files) uploading = uploading.then(queueUpload(file, folder));
}

byId("upload").addEventListener("click", () => picker.click());
picker.addEventListener("change", () => (upload([...(picker.files ?? [])]), (picker.value = "")));

addEventListener("dragover", (event) => {
  if (!event.dataTransfer?.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("dropping", !document.body.matches(".watcher, .relayed"));
});
addEventListener("dragleave", (event) => event.relatedTarget || document.body.classList.remove("dropping"));
addEventListener("drop", (event) => {
  const items = [...(event.dataTransfer?.items ?? [])].filter((item) => item.kind === "file");
  if (!items.length) return;
  // Without this call the browser would leave this page for the file.
  event.preventDefault();
  document.body.classList.remove("dropping");
  if (document.body.classList.contains("watcher")) notify("This link can only watch.");
  else if (document.body.classList.contains("relayed")) notify("A task's computer takes no uploads.");
  else if (items.some((item) => item.webkitGetAsEntry()?.isDirectory)) notify("A folder cannot be uploaded. Zip it first.");
  else upload([...(event.dataTransfer?.files ?? [])]);
});
